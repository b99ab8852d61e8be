#include "tune/first_epoch.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/stats.h"
#include "tune/pauses.h"

namespace torchpulse::tune {
namespace {

constexpr int64_t kFewestSteps = 8;

int64_t timed_in_first_epoch(const Measurement& run) {
  return std::clamp<int64_t>(run.facts.first_epoch_steps.value_or(0) - run.warmup_steps, 0,
                             std::ssize(run.step_times_s));
}

double usual_s(std::span<const double> part) {
  Times times(part.begin(), part.end());
  const double least_pause = least_pause_s(*median(times));
  std::erase_if(times, [&](double time) { return time >= least_pause; });
  return *mean(times);
}

}  // namespace

std::optional<double> first_epoch_ratio(const Measurement& run) {
  const std::span times(run.step_times_s);
  const int64_t first = timed_in_first_epoch(run);
  if (first < kFewestSteps || std::ssize(times) - first < kFewestSteps) return std::nullopt;
  // The times of a host that runs far ahead of its GPU say little.
  constexpr double kLeastOnTheHost = 0.9;
  if (std::accumulate(times.begin(), times.end(), run.new_shapes.seconds) < kLeastOnTheHost * run.timed_s)
    return std::nullopt;
  const auto split = static_cast<size_t>(first);
  return usual_s(times.first(split)) / std::max(usual_s(times.subspan(split)), 1e-9);
}

void set_first_epoch_aside(Measurement& run) {
  const auto ratio = first_epoch_ratio(run);
  if (!ratio) return;
  const auto first = std::span(run.step_times_s).first(static_cast<size_t>(timed_in_first_epoch(run)));
  const double least_pause = least_pause_s(*median(Times(first.begin(), first.end())));
  for (double& time : first) {
    if (time >= least_pause) continue;
    run.first_epoch = {run.first_epoch.count + 1, run.first_epoch.seconds + time - time / *ratio};
    time /= *ratio;
  }
}

}  // namespace torchpulse::tune
