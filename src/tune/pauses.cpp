#include "tune/pauses.h"

#include <algorithm>

#include "base/stats.h"

namespace torchpulse::tune {

double least_pause_s(double usual_step_s) {
  constexpr double kLeastPauseS = 0.2, kLeastPauseSteps = 4;  // as python/torchpulse/_trial/plugin.py has them
  return kLeastPauseS + kLeastPauseSteps * usual_step_s;
}

std::optional<Pause> pause_in(const Measurement& run) {
  constexpr double kOfTheLongest = 0.3;
  constexpr size_t kMostPauses = 8;
  const Times& times = run.step_times_s;
  if (times.empty()) return std::nullopt;
  const double usual_s = *median(times), longest_s = *std::max_element(times.begin(), times.end());
  const double least_s = std::max(least_pause_s(usual_s), kOfTheLongest * longest_s);
  std::vector<int64_t> steps;
  double total_s = 0;
  for (size_t i = 0; i < times.size(); ++i) {
    if (times[i] < least_s) continue;
    const int64_t step = run.warmup_steps + static_cast<int64_t>(i) + 1;
    // An epoch's end and the next one's start can fall into two steps.
    if (steps.empty() || step > steps.back() + 2) steps.push_back(step);
    total_s += times[i] - usual_s;
  }
  if (steps.empty() || steps.size() > kMostPauses) return std::nullopt;
  const auto count = static_cast<double>(steps.size());
  // A stretch without one shows that they are at least so far apart. The warm-up may have hidden one.
  const double gap = steps.size() > 1 ? static_cast<double>(steps.back() - steps.front()) / (count - 1)
                                      : static_cast<double>(steps.front() - 1);
  const int64_t quiet = std::max(steps.front() - run.warmup_steps, run.steps - steps.back());
  // One that should have come again by now may never do so, and counts for no more than it took.
  const bool is_single = steps.size() == 1 && quiet > steps.front();
  const double period = is_single ? static_cast<double>(run.steps) : std::max(gap, static_cast<double>(quiet));
  return Pause{steps.front(), period, total_s / count, std::ssize(steps)};
}

double usual_step_s(const Measurement& run) {
  const Pause own = pause_in(run).value_or(Pause());
  const double unusual_s =
      own.seconds * static_cast<double>(own.count) + run.new_shapes.seconds + run.first_epoch.seconds;
  return (run.timed_s - std::min(unusual_s, 0.999 * run.timed_s)) / static_cast<double>(run.steps - run.warmup_steps);
}

double whole_step_s(const Measurement& run, const std::optional<Pause>& known) {
  if (const auto own = pause_in(run)) return usual_step_s(run) + own->per_step_s();
  return usual_step_s(run) + (known && run.steps < known->step ? known->per_step_s() : 0);
}

bool is_hiccup(const Pause& pause, const std::vector<Measurement>& runs) {
  return std::any_of(runs.begin(), runs.end(), [&](const Measurement& run) {
    return run.warmup_steps < pause.step && pause.step < run.steps && !pause_in(run);
  });
}

}  // namespace torchpulse::tune
