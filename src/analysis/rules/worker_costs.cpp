#include "analysis/rules/worker_costs.h"

#include <algorithm>

#include "base/clock.h"

namespace torchpulse::rules {
namespace {

constexpr double kQuickestImport = 2.0 * kSecond, kSlowestImport = 10.0 * kSecond;
constexpr double kLeastReturn = 1.5;

// The best number of workers if they are started `starts` times.
WorkerAnswer best_workers(const RuleInput& input, const WorkerCosts& costs, const WorkerQuestion& question,
                          double starts, bool may_last_long) {
  const auto steps = static_cast<double>(std::max<int64_t>(input.rank.step_count(), 1));
  const auto merit = [](const WorkerAnswer& answer) {
    return std::pair(answer.pays, answer.pays ? answer.speedup.value_or(0) : -answer.longer);
  };
  std::optional<WorkerAnswer> best;
  for (auto count = static_cast<int>(question.most); count > question.now && count >= 2; --count) {
    WorkerAnswer answer{.workers = static_cast<double>(count)};
    answer.cost = starts * (costs.cycle(answer.workers) - costs.cycle(question.now));
    answer.saved = steps * question.saved(answer.workers);
    answer.longer = kLeastReturn * answer.cost / std::max(answer.saved, 1.0);
    answer.pays = may_last_long || answer.longer <= 1;
    const double net = (answer.saved - (may_last_long ? 0 : answer.cost)) / steps;
    if (answer.pays) answer.speedup = input.step.time / std::max(input.step.time - net, 1.0);
    if (!best || merit(answer) > merit(*best)) best = answer;
  }
  return best.value_or(WorkerAnswer{.workers = question.now});
}

}  // namespace

WorkerCosts::WorkerCosts(const RuleInput& input, const std::optional<LoaderNote>& loader) {
  // A run of an earlier release has no such note, and is taken to have had its system's defaults.
  const MultiprocessingNote defaults =
      input.info.system == "macos" ? MultiprocessingNote{.start_method = "spawn", .sharing_strategy = "file_system"}
                                   : MultiprocessingNote();
  const MultiprocessingNote process = last_note<MultiprocessingNote>(input.rank).value_or(defaults);
  const NoteText method = loader && loader->start_method ? loader->start_method : process.start_method;
  kind = worker_kind(method.value_or(""), process.sharing_strategy.value_or(""));
  interactive = process.interactive.is_true();
  // Trainer keeps its loader once its workers are to persist.
  made_anew = loader && loader->made_anew.is_true() && input.framework != Framework::trainer;
  // A worker imports what the script imported before its first step.
  const double set_up = input.rank.steps.empty() ? 0 : static_cast<double>(input.rank.steps.front().start_ns);
  if (kind.imports_script) start = std::clamp(set_up, kQuickestImport, kSlowestImport);
}

double WorkerCosts::cycle(double workers) const { return workers > 0 ? start + kind.stop_s(workers) * kSecond : 0; }

double WorkerCosts::longest_cycle(double workers) const {
  constexpr double kColdStart = 30.0 * kSecond;
  const double starting = kind.imports_script && workers > 0 ? kColdStart + workers * kSlowestImport : 0;
  return starting + workers * kWorkerStopTimeoutS * kSecond;
}

std::string WorkerCosts::preconditions() const {
  if (!kind.imports_script) return "";
  if (interactive) {
    return " Workers cannot see what a notebook or a prompt defines, so first move the Dataset and any collate_fn "
           "into a file, and import them.";
  }
  return " Each worker imports the script again, so it needs an `if __name__ == \"__main__\":` guard.";
}

WorkerAnswer weigh_workers(const RuleInput& input, const WorkerCosts& costs, const WorkerQuestion& question) {
  const bool restarts_cost = costs.made_anew && costs.kind.imports_script;
  if (restarts_cost) {
    WorkerAnswer answer = best_workers(input, costs, question, std::max(question.passes, 2.0), false);
    answer.kept = false;
    if (answer.pays) return answer;
  }
  WorkerAnswer answer = best_workers(input, costs, question, 1, input.info.status != Status::finished);
  answer.needs_one_loader = restarts_cost;
  return answer;
}

std::optional<Location> line_of_loader(const RuleInput& input, const LoaderNote& loader, std::string_view part) {
  for (const LoaderLineNote& line : notes_of<LoaderLineNote>(input.rank)) {
    if (line.id && line.id == loader.id && line.part == part) return line.location;
  }
  return std::nullopt;
}

bool is_stopping_workers(const StallNote& stall) {
  return contains_any(stall.stack.value_or(""), {"in _shutdown_workers"});
}

}  // namespace torchpulse::rules
