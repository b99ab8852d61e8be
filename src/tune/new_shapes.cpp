#include "tune/new_shapes.h"

#include <algorithm>
#include <cmath>

#include "base/stats.h"

namespace torchpulse::tune {
namespace {

constexpr size_t kFewestShapes = 3;
constexpr double kSlowerWhenNew = 2, kLeastExtraS = 0.002;
constexpr double kLeastShare = 0.05;  // of the timed steps

struct TimedStep {
  size_t index;  // in step_times_s
  uint32_t shape;
  bool is_new;
  // It comes again after another. Only that is like a first time: a script that moves on to a new size may pause there.
  bool is_back;
};

std::vector<TimedStep> timed_steps(const Measurement& run) {
  std::vector<TimedStep> steps;
  std::set<uint32_t> seen = {0};
  const auto warmup = static_cast<size_t>(run.warmup_steps);
  for (size_t i = 0; i < std::min(run.shapes.size(), warmup + run.step_times_s.size()); ++i) {
    const bool is_new = seen.insert(run.shapes[i]).second;
    if (i >= warmup)
      steps.push_back({i - warmup, run.shapes[i], is_new, !is_new && i > 0 && run.shapes[i] != run.shapes[i - 1]});
  }
  return steps;
}

// How many equally likely shapes would give as many different ones in these steps.
double likely_shapes(const Measurement& run) {
  const auto seen = static_cast<double>(run.facts.shapes);
  const auto steps = static_cast<double>(run.shapes.size());
  double shapes = seen;
  while (shapes < steps * steps && shapes * (1 - std::pow(1 - 1 / shapes, steps)) < seen) shapes *= 1.05;
  return shapes;
}

}  // namespace

std::optional<double> cost_of_all_shapes_s(const Measurement& run) {
  const std::vector<TimedStep> steps = timed_steps(run);
  Times fresh, known;
  for (const TimedStep& step : steps) {
    if (step.is_new || step.is_back) (step.is_new ? fresh : known).push_back(run.step_times_s[step.index]);
  }
  const bool go_on =
      std::any_of(steps.begin() + std::ssize(steps) / 2, steps.end(), [](auto& step) { return step.is_new; });
  if (fresh.size() < kFewestShapes || known.empty() || !go_on) return std::nullopt;
  const double extra_s = *median(fresh) - *median(known);
  if (*median(fresh) < kSlowerWhenNew * *median(known) || extra_s < kLeastExtraS) return std::nullopt;
  if (extra_s * static_cast<double>(fresh.size()) < kLeastShare * run.timed_s) return std::nullopt;
  return extra_s * likely_shapes(run);
}

void set_new_shapes_aside(Measurement& run) {
  // A rare shape may just be a large one, so each is compared with itself.
  const std::vector<TimedStep> steps = timed_steps(run);
  std::map<uint32_t, Times> later;
  for (const TimedStep& step : steps) {
    if (step.is_back) later[step.shape].push_back(run.step_times_s[step.index]);
  }
  std::vector<double> ratios, extras;
  for (const TimedStep& step : steps) {
    if (!step.is_new || !later.contains(step.shape)) continue;
    const double first_s = run.step_times_s[step.index], later_s = *median(later.at(step.shape));
    ratios.push_back(first_s / std::max(later_s, 1e-9));
    extras.push_back(first_s - later_s);
  }
  if (ratios.empty() || *median(ratios) < kSlowerWhenNew || *median(extras) < kLeastExtraS) return;
  // More than this is a pause that fell into the same step.
  constexpr double kMostExtras = 5;
  const double share = 1 - 1 / *median(ratios), most_s = kMostExtras * *median(extras);
  Times times = run.step_times_s;
  EarlyCost found;
  for (const TimedStep& step : steps) {
    // One or two shapes speak only for themselves.
    if (!step.is_new || (ratios.size() < kFewestShapes && !later.contains(step.shape))) continue;
    const double extra_s = std::min(share * times[step.index], most_s);
    times[step.index] -= extra_s;
    found = {found.count + 1, found.seconds + extra_s};
  }
  if (found.seconds < kLeastShare * run.timed_s) return;
  run.step_times_s = times;
  run.new_shapes = found;
}

int64_t steps_until_known_shapes(const Measurement& run, int64_t count) {
  for (const TimedStep& step : timed_steps(run)) {
    if (!step.is_new && --count == 0) return static_cast<int64_t>(step.index) + 1;
  }
  return run.steps - run.warmup_steps;
}

}  // namespace torchpulse::tune
