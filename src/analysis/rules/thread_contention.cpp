#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/span_notes.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// The other threads must do so much for each second of the training thread's, or PyTorch's are not in use.
constexpr double kBusyPool = 0.2;

// The run's processes on this rank's host that train at the same time as it does.
double processes_beside(const RuleInput& input) {
  const Rank& own = input.rank;
  const int64_t middle = (own.steps.front().start_ns + own.steps.back().end_ns()) / 2;
  return static_cast<double>(std::count_if(input.all_ranks.begin(), input.all_ranks.end(), [&](const Rank& rank) {
    return rank.host == own.host && !rank.steps.empty() && rank.steps.front().start_ns <= middle &&
           rank.steps.back().end_ns() >= middle;
  }));
}

// It waits for a core itself, or sleeps in an operator until the threads that have none are done.
double time_without_a_core(const RuleInput& input, const CpuUse& use) {
  const MeanStep& step = input.step;
  const double computing =
      input.on_cpu() ? step.phase[Phase::forward] + step.phase[Phase::backward] + step.phase[Phase::optimizer] : 0;
  return std::max(use.training_queued.value_or(0) * step.time, computing - use.training_thread * step.time);
}

struct Crowding {
  std::string sentence;
  double threads = 1;  // that would fit
  bool is_certain = true;
};

// Only the run's own threads count: what other programs take is not the script's fault.
std::optional<Crowding> crowding(const RuleInput& input, const CpuUse& use) {
  const auto threads = static_cast<double>(use.threads), cores = static_cast<double>(use.cores.value_or(0));
  const double processes = std::max(processes_beside(input), 1.0);
  const auto machine = static_cast<double>(input.info.cpu_cores.value_or(0));
  if (processes > 1 && machine > 0 && processes * threads > machine) {
    return Crowding{fmt::format("{} processes with {} each share {}.", format_number(processes),
                                counted(threads, "thread"), counted(machine, "core")),
                    std::floor(std::min(machine / processes, cores))};
  }
  if (threads > cores) {
    return Crowding{fmt::format("PyTorch has {}, but the process may use only {}.", counted(threads, "thread"),
                                counted(cores, "core")),
                    cores};
  }
  const double workers = use.workers.value_or(0);
  const bool fills_the_cores = use.training_thread + use.other_threads + workers >= 0.85 * cores;
  if (threads + workers < cores + 0.5 || !fills_the_cores) return std::nullopt;
  return Crowding{fmt::format("PyTorch's {} share {} with worker processes, which keep {:.1f} of them busy.",
                              counted(threads, "thread"), counted(cores, "core"), workers),
                  std::floor(cores - workers), false};
}

}  // namespace

Findings thread_contention(const RuleInput& input) {
  const auto use = cpu_use(input);
  if (!use || use->threads < 2 || !(use->cores > 0) || use->other_threads < kBusyPool * use->training_thread) return {};
  const auto crowd = crowding(input, *use);
  const double waiting = recoverable(input, time_without_a_core(input, *use));
  auto finding = time_finding(input, waiting);
  if (!crowd || !finding || finding->severity == Severity::info) return {};

  // While the training thread waits, the others may be doing useful work, or only spinning.
  finding->expected_speedup.reset();
  if (!crowd->is_certain) finding->severity = Severity::info;
  // It slows every line, so it comes before any one of them.
  if (crowd->is_certain) finding->weight = std::max(finding->weight, 0.9);
  finding->location = use->location;
  finding->evidence =
      fmt::format("{} Each operator waits for its slowest thread, and the training thread has no core {}.",
                  crowd->sentence, share_of_step(input, waiting));
  const std::string count = format_number(std::max(crowd->threads, 1.0));
  finding->advice = fmt::format(
      "{} torch.set_num_threads({}){}. The gain cannot be told from this run, and can be several times the wait.",
      crowd->is_certain ? "Call" : "Try", count,
      use->location ? " in place of this setting" : fmt::format(", or set OMP_NUM_THREADS={}", count));
  return {*finding};
}

}  // namespace torchpulse::rules
