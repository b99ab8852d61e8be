#include "analysis/rules/lost_time.h"

#include <algorithm>
#include <string>

#include "base/clock.h"
#include "base/text.h"

namespace torchpulse::rules {
namespace {

constexpr int64_t kFewestSteps = 4;
constexpr double kNoticeableSpeedup = 1.1;
constexpr double kWarningSpeedup = 1.2;
constexpr double kWarningLostInAll = 100 * kMillisecond;  // less can be one hiccup of a busy machine
constexpr double kReadsOfALoop = 8;                       // with so many a step, the code between them goes too
constexpr double kSlowestCopyBytesPerNs = 2;

double calls_per_step(const RuleInput& input, Phase phase) {
  double calls = 0;
  for (const Site& site : input.rank.sites) {
    if (site.phase == phase) calls += static_cast<double>(site.calls);
  }
  return input.per_step(calls);
}

// Arithmetic outside any module is sampled in the same way, so only the names can tell.
bool saves_state(const Location& location) {
  const std::string function = lower_case(location.function);
  return (contains_any(function, {"save", "checkpoint", "ckpt"}) &&
          !contains_any(function, {"load", "train", "forward", "eval", "checkpointed", "checkpointing", "plot", "fig",
                                   "image", "sample"})) ||
         contains_any(location.source(), {"np.save", "numpy.save", "pickle.dump(", "joblib.dump(", "dill.dump(",
                                          "jit.save(", "onnx.export("});
}

bool makes_batches(const Location& location) {
  const std::string function = lower_case(location.function);
  const bool computes = function.starts_with("train") || function.starts_with("fit") || function.starts_with("run") ||
                        contains_any(function, {"train_on", "loss", "step", "eval", "norm", "checkpoint", "upload",
                                                "grad", "sgd", "forward", "predict", "update"});
  if (saves_state(location)) return false;
  if (!computes && contains_any(function, {"batch", "load", "data", "fetch", "collate", "augment", "preprocess",
                                           "tokeniz", "read_", "__getitem__", "__next__", "__iter__"}))
    return true;
  return contains_any(lower_case(location.source()), {"np.load", "torch.load", "image.open", "imread", "read_",
                                                      ".read(", "tokenizer(", "get_batch(", "next_batch("});
}

OwnWork own_work(const RuleInput& input, bool (*is_such_work)(const Location&)) {
  OwnWork own;
  double sampled = 0, in_work = 0;
  for (const Site& site : input.rank.sites) {
    if (site.call != "sampled") continue;
    sampled += static_cast<double>(site.time_ns);
    if (site.calls < kFewestSightings || !is_such_work(site.location)) continue;
    in_work += static_cast<double>(site.time_ns);
    if (!own.site || site.time_ns > own.site->time_ns) own.site = &site;
  }
  if (in_work > 0) own.time = input.step.phase[Phase::other] * in_work / sampled;
  return own;
}

}  // namespace

double recoverable(const RuleInput& input, double host_time) {
  return std::max(std::min(host_time, input.step.time - input.step.gpu.value_or(0)), 0.0);
}

std::optional<Finding> time_finding(const RuleInput& input, double lost) {
  if (input.step.count < kFewestSteps || input.step.time <= 0) return std::nullopt;
  const double share = std::min(lost / input.step.time, 0.99);
  const double speedup = 1 / (1 - share);
  if (!(speedup >= kNoticeableSpeedup)) return std::nullopt;
  const bool serious = speedup >= kWarningSpeedup && lost * static_cast<double>(input.step.count) >= kWarningLostInAll;
  return Finding{
      .severity = serious ? Severity::warning : Severity::info, .expected_speedup = speedup, .weight = share};
}

double round_trip(const RuleInput& input) { return static_cast<double>((input.on_mps() ? 300 : 15) * kMicrosecond); }

double lost_to_reads(const RuleInput& input) {
  if (!input.on_gpu()) return 0;
  const MeanStep& step = input.step;
  const double reads =
      std::max(step.waits - calls_per_step(input, Phase::transfer), calls_per_step(input, Phase::sync));
  const double idle = step.sync_idle + std::min(step.phase[Phase::sync], reads * round_trip(input));
  // Without the reads the host gains only the time that it spent in them.
  const double host_time = step.phase[Phase::sync] + (reads >= kReadsOfALoop ? step.sync_idle : 0);
  return recoverable(input, std::min(idle, host_time));
}

double lost_to_copies(const RuleInput& input) {
  if (!input.on_gpu()) return 0;
  const MeanStep& step = input.step;
  double copying = 0;
  for (const Site& site : input.rank.sites) {
    if (site.phase != Phase::transfer) continue;
    copying +=
        static_cast<double>(site.bytes) / kSlowestCopyBytesPerNs + static_cast<double>(site.calls) * round_trip(input);
  }
  const double idle = step.transfer_idle + input.per_step(copying);
  const double unexplained = recoverable(input, step.time) - step.phase[Phase::data] - step.phase[Phase::checkpoint];
  return std::max(std::min({idle, step.phase[Phase::transfer], unexplained}), 0.0);
}

OwnWork own_batches(const RuleInput& input) { return own_work(input, makes_batches); }

OwnWork own_saves(const RuleInput& input) { return own_work(input, saves_state); }

Restarts worker_restarts(const RuleInput& input) {
  if (!(input.workers() > 0) || !input.loader->persistent_workers.is_false()) return {};
  Restarts restarts;
  double ordinary_time = 0, ordinary_steps = 0;
  input.each_steady_step([&](const Step& step, int64_t number) {
    restarts.count += step.restart_ns > 0 && number > 0;
    // The old workers are stopped as the epoch before ends.
    const Step* next = &step == &input.rank.steps.back() ? nullptr : &step + 1;
    if (step.restart_ns > 0 || !next || next->restart_ns > 0) return;
    ordinary_time += static_cast<double>(step.phase_ns[Phase::data]);
    ordinary_steps += 1;
  });
  if (restarts.count == 0) return {};
  restarts.time = std::max(input.step.phase[Phase::data] - ordinary_time / std::max(ordinary_steps, 1.0), 0.0);
  return restarts;
}

}  // namespace torchpulse::rules
