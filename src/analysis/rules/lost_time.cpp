#include "analysis/rules/lost_time.h"

#include <algorithm>

#include "base/clock.h"

namespace torchpulse::rules {
namespace {

constexpr int64_t kFewestSteps = 4;
constexpr double kNoticeableSpeedup = 1.1;
constexpr double kWarningSpeedup = 1.2;
constexpr double kWarningLostInAll = 100 * kMillisecond;  // other programs alone can cause less
constexpr double kSlowestCopyBytesPerNs = 2;

double calls_per_step(const RuleInput& input, Phase phase) {
  double calls = 0;
  for (const Site& site : input.rank.sites) {
    if (site.phase == phase) calls += static_cast<double>(site.calls);
  }
  return input.per_step(calls);
}

}  // namespace

double recoverable(const RuleInput& input, double host_time) {
  return std::max(std::min(host_time, input.step.time - input.step.gpu.value_or(0)), 0.0);
}

std::optional<Finding> time_finding(const RuleInput& input, double lost) {
  if (input.step.count < kFewestSteps || input.step.time <= 0) return std::nullopt;
  if (input.requests && input.requests->hide_steps) return std::nullopt;
  const double share = std::min(lost / input.step.time, 0.99);
  const double speedup = 1 / (1 - share);
  if (!(speedup >= kNoticeableSpeedup)) return std::nullopt;
  const bool serious = speedup >= kWarningSpeedup && lost * static_cast<double>(input.step.count) >= kWarningLostInAll;
  return Finding{.severity = serious ? Severity::warning : Severity::info,
                 .expected_speedup = speedup,
                 .weight = share,
                 .lost_share = share};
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

bool restarts_workers(const LoaderNote& loader) {
  return loader.num_workers > 0 && (loader.persistent_workers.is_false() || loader.made_anew.is_true());
}

Restarts worker_restarts(const RuleInput& input) {
  if (!input.loader || !restarts_workers(*input.loader)) return {};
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
