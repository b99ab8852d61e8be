#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/own_work.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// Handing a batch over from a worker takes up to a millisecond, so workers cannot help with a cheaper one.
constexpr double kCheapBatch = 2 * kMillisecond;
constexpr double kSurelySlowBatch = 10 * kMillisecond;
// On a CPU the workers take their cores from the model.
constexpr double kWarningShareOnCpu = 0.3;
constexpr double kMostWorkers = 16, kEvaluationWorkers = 8;

// A small mean wait counts only if most steps have it, since other programs can stretch a few steps a great deal.
bool batches_are_slow(const RuleInput& input, Phase phase, double wait) {
  if (wait < kCheapBatch) return false;
  if (wait >= kSurelySlowBatch || input.workers() > 0) return true;
  int64_t slow = 0;
  input.each_steady_step(
      [&](const Step& step, int64_t) { slow += static_cast<double>(step.phase_ns[phase]) >= kCheapBatch; });
  return 2 * slow >= input.step.count;
}

struct WorkerPlan {
  double now = 0, wanted = 0;
  double work = 0;  // to make one step's data, on one core
};

WorkerPlan plan_workers(const RuleInput& input, double lost, double wait) {
  // Without a loader the batches are made on the training thread.
  WorkerPlan plan{.now = static_cast<double>(input.workers().value_or(0))};
  plan.work = plan.now > 0 ? plan.now * input.step.time : wait;
  const double needed = std::ceil(1.25 * plan.work / std::max(input.step.time - lost, 1.0));
  const auto cores = static_cast<double>(input.info.cpu_cores.value_or(8));
  plan.wanted = std::min({std::max(needed, 2.0), std::max(cores, 2.0), kMostWorkers});
  return plan;
}

std::string worker_advice(const RuleInput& input, const WorkerPlan& plan) {
  if (plan.wanted <= plan.now) {
    return fmt::format(
        "The {} cannot keep up, and more would not help: make each sample cheaper. Decode, resize or "
        "tokenize once ahead of training{}.",
        counted(plan.now, "worker"), input.on_gpu() ? ", and augment whole batches on the GPU" : "");
  }
  std::string advice =
      fmt::format("Set {}", input.option(TrainingOption::num_workers)->phrase(format_number(plan.wanted)));
  if (!input.loader || !input.loader->persistent_workers.is_true())
    advice += ", with " + input.option(TrainingOption::persistent_workers)->argument("True");
  const bool pinned = input.loader && input.loader->pin_memory.is_true();
  // Trainer pins by default.
  if (input.backend.supports(Feature::pinned_memory) && !pinned && input.framework != Framework::trainer)
    advice += " and " + input.option(TrainingOption::pin_memory)->argument("True");
  advice += ".";
  if (input.info.system == "macos" && plan.now == 0)
    advice += " On macOS each worker imports the script again, so it needs an `if __name__ == \"__main__\":` guard.";
  return advice;
}

std::string loader_sentence(const RuleInput& input) {
  if (!input.workers()) return "";
  const auto workers = static_cast<double>(*input.workers());
  return workers > 0 ? fmt::format(" The DataLoader has {}.", counted(workers, "worker"))
                     : " The DataLoader has no workers, so it makes each batch on the training thread.";
}

std::string waiting_sentences(const RuleInput& input, double lost, const OwnWork* by_hand) {
  const std::string share = share_of_step(input, lost);
  const char* waiter = input.on_gpu() ? "The GPU" : "The model";
  if (!by_hand) return fmt::format("{} waits for data {}.{}", waiter, share, loader_sentence(input));
  if (by_hand->clue == Clue::call)
    return fmt::format("{} waits for data {}. The script makes each batch on the training thread.", waiter, share);
  return fmt::format("{} waits {} while the script's own code runs here.{}", waiter, share,
                     guess_sentence(*by_hand, "makes batches"));
}

Findings waits_in_training(const RuleInput& input, const OwnWork& own) {
  const double in_loader = input.step.phase[Phase::data] - worker_restarts(input).time;
  const bool by_hand = own.time > in_loader;
  const double wait = in_loader + own.time;
  const bool slow = batches_are_slow(input, by_hand ? Phase::other : Phase::data, wait);
  if (!slow && wait < input.step.time / 2) return {};

  double lost = recoverable(input, wait);
  const WorkerPlan plan = plan_workers(input, lost, wait);
  const bool in_memory = input.loader && input.loader->dataset == "TensorDataset";
  const bool wants_workers = slow && !by_hand && !in_memory;
  auto finding = time_finding(input, lost);
  if (!finding) return {};
  if (wants_workers && plan.wanted > plan.now)
    finding->expected_speedup = input.step.time / std::max(input.step.time - lost, plan.work / plan.wanted);
  if (!slow || (input.on_cpu() && finding->weight < kWarningShareOnCpu)) finding->severity = Severity::info;

  finding->location = location_of(by_hand ? own.site : input.slowest_site(Phase::data));
  if (!finding->location) finding->location = location_of(input.loader);
  finding->evidence = waiting_sentences(input, lost, by_hand ? &own : nullptr);
  if (wants_workers) {
    finding->advice = worker_advice(input, plan);
  } else if (by_hand) {
    finding->advice =
        "Make batches ahead of time: move this code into a Dataset, and read it through a DataLoader with "
        "num_workers above 0.";
    word_as_guess(own, *finding);
  } else {
    finding->advice =
        "The cost is in fetching samples one at a time, which workers would not cure. If the data fits in "
        "memory, keep it in one tensor and index whole batches: data[indices].";
  }
  return {*finding};
}

// A line does not say which loader it reads, so this is only for runs in which no evaluation's loader has workers.
std::optional<Finding> waits_in_evaluation(const RuleInput& input) {
  bool has_slow_dataset = false;
  for (const LoaderNote& loader : notes_of<LoaderNote>(input.rank)) {
    if (loader.training.is_true()) continue;
    if (loader.num_workers != 0) return std::nullopt;
    if (loader.dataset != "TensorDataset") has_slow_dataset = true;
  }
  const Site* site =
      input.costliest_site(Phase::evaluation, [](const Site& one) { return one.call == "next" ? one.time_ns : 0; });
  if (!has_slow_dataset || !site || site->call != "next" || site->steps < 2 || site->calls < 1) return std::nullopt;
  const auto total = static_cast<double>(site->time_ns);
  const double each = total / static_cast<double>(site->calls);
  const double lost = recoverable(input, std::min(input.per_step(total), input.step.phase[Phase::evaluation]));
  auto finding = time_finding(input, lost);
  if (!finding || each < kCheapBatch) return std::nullopt;
  if (each < kSurelySlowBatch || (input.on_cpu() && finding->weight < kWarningShareOnCpu))
    finding->severity = Severity::info;
  const double workers = std::clamp(static_cast<double>(input.info.cpu_cores.value_or(8)), 2.0, kEvaluationWorkers);
  finding->expected_speedup = input.step.time / (input.step.time - lost * (1 - 1 / workers));
  finding->location = location_of(site);
  finding->evidence = fmt::format("Evaluation waits for data {} of the run, {} a batch. Its DataLoader has no workers.",
                                  format_share(lost / input.step.time), format_duration(each));
  finding->advice = fmt::format("For evaluation, set {}, or evaluate less often.",
                                input.option(TrainingOption::num_workers)->phrase(format_number(workers)));
  return finding;
}

}  // namespace

Findings input_bound(const RuleInput& input) {
  Findings findings = waits_in_training(input, own_batches(input));
  // A weak guess stands alone: it adds nothing to a wait that was measured.
  if (findings.empty()) {
    const OwnWork guess = own_batches(input, Clue::word);
    if (guess.time > input.step.phase[Phase::data]) findings = waits_in_training(input, guess);
  }
  if (const auto finding = waits_in_evaluation(input)) findings.push_back(*finding);
  return findings;
}

}  // namespace torchpulse::rules
