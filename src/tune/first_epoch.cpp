#include "tune/first_epoch.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/stats.h"
#include "tune/pauses.h"

namespace torchpulse::tune {
namespace {

struct Twins {
  double first_s, second_s;
};

int64_t timed_in_first_epoch(const Measurement& run) {
  const int64_t steps = run.facts.first_epoch_steps.value_or(0) - run.warmup_steps;
  return std::clamp<int64_t>(steps, 0, std::ssize(run.step_times_s));
}

// Only steps at the same place in their epochs are alike: batches may be sorted, and workers deliver in bursts.
std::vector<Twins> twins_in(const Measurement& run) {
  constexpr int64_t kFewestSteps = 8;
  const Times& times = run.step_times_s;
  const int64_t epoch = run.facts.first_epoch_steps.value_or(0);
  const int64_t count = std::min(timed_in_first_epoch(run), std::ssize(times) - epoch);
  if (count < kFewestSteps) return {};
  // The times of a host that runs far ahead of its GPU say little.
  constexpr double kLeastOnTheHost = 0.9;
  if (*mean(times) * static_cast<double>(times.size()) + run.new_shapes.seconds < kLeastOnTheHost * run.timed_s)
    return {};
  std::vector<Twins> twins;
  for (size_t i = 0; i < static_cast<size_t>(count); ++i)
    twins.push_back({times[i], std::max(times[i + static_cast<size_t>(epoch)], 1e-9)});
  // A checkpoint may have fallen into one of them.
  twins.erase(std::ranges::max_element(twins, {}, [](Twins one) { return std::abs(one.first_s - one.second_s); }));
  return twins;
}

double ratio_of(const std::vector<Twins>& twins) {
  double first_s = 0, second_s = 0;
  for (const Twins& one : twins) {
    first_s += one.first_s;
    second_s += one.second_s;
  }
  return first_s / second_s;
}

}  // namespace

bool has_unlike_epochs(const Measurement& run) {
  constexpr double kUnlike = 1.25;
  const std::vector<Twins> twins = twins_in(run);
  if (twins.empty()) return false;
  std::vector<double> ratios;
  ratios.reserve(twins.size());
  for (const Twins& one : twins) ratios.push_back(one.first_s / one.second_s);
  const double usual = *median(ratios), whole = ratio_of(twins);
  return std::min(usual, whole) >= kUnlike || std::max(usual, whole) <= 1 / kUnlike;
}

void set_first_epoch_aside(Measurement& run) {
  const std::vector<Twins> twins = twins_in(run);
  if (twins.empty()) return;
  const double ratio = ratio_of(twins);
  const auto first = std::span(run.step_times_s).first(static_cast<size_t>(timed_in_first_epoch(run)));
  const double least_pause = least_pause_s(*mean(Times(first.begin(), first.end())));
  for (double& time : first) {
    if (time >= least_pause) continue;
    run.first_epoch = {run.first_epoch.count + 1, run.first_epoch.seconds + time - time / ratio};
    time /= ratio;
  }
}

}  // namespace torchpulse::tune
