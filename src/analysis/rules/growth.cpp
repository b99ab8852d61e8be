#include "analysis/rules/growth.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/stats.h"

namespace torchpulse::rules {
namespace {

constexpr size_t kFewestSamples = 4;
constexpr size_t kMostStretches = 6;
constexpr double kSlowestStretch = 0.25;  // of the overall slope

struct Level {
  double step = 0, bytes = 0;
};

// The median of each of a few stretches of equally many steps. Samples are denser early in a run.
std::vector<Level> stretch_levels(std::span<const double> steps, std::span<const double> bytes) {
  const size_t stretches = std::clamp<size_t>(steps.size() / 2, kFewestSamples, kMostStretches);
  const double length = (steps.back() - steps.front() + 1) / static_cast<double>(stretches);
  std::vector<Level> levels;
  size_t begin = 0;
  for (size_t stretch = 1; stretch <= stretches; ++stretch) {
    size_t end = begin;
    while (end < steps.size() && steps[end] < steps.front() + length * static_cast<double>(stretch)) ++end;
    if (end == begin) continue;
    const auto middle = [&](std::span<const double> values) {
      const auto part = values.subspan(begin, end - begin);
      return *median({part.begin(), part.end()});
    };
    levels.push_back({middle(steps), middle(bytes)});
    begin = end;
  }
  return levels;
}

std::optional<Growth> growth_throughout(std::span<const double> steps, std::span<const double> bytes) {
  if (steps.size() < kFewestSamples) return std::nullopt;
  const std::vector<Level> levels = stretch_levels(steps, bytes);
  const auto slope = robust_slope(steps, bytes);
  if (levels.size() < 3 || !(slope > 0)) return std::nullopt;
  for (size_t i = 1; i < levels.size(); ++i) {
    const double rise = levels[i].bytes - levels[i - 1].bytes;
    if (rise < kSlowestStretch * *slope * (levels[i].step - levels[i - 1].step)) return std::nullopt;
  }
  return Growth{*slope, bytes.front(), bytes.back(), static_cast<int64_t>(steps.back() - steps.front())};
}

}  // namespace

std::optional<Growth> steady_growth(const RuleInput& input, MemoryCounter counter) {
  const int64_t first_step = input.rank.first_step + static_cast<int64_t>(input.summary.warmup_steps);
  std::vector<double> steps, bytes;
  for (const MemorySample& sample : input.rank.memory) {
    if (sample.step < first_step || !(sample.*counter)) continue;
    if (!steps.empty() && static_cast<double>(sample.step) <= steps.back()) continue;
    // When the script's main() returns, it frees what it has leaked.
    const bool after_loop = input.rank.steps.empty() || sample.time_ns > input.rank.steps.back().end_ns();
    if (after_loop && !bytes.empty() && static_cast<double>(*(sample.*counter)) < bytes.back()) continue;
    steps.push_back(static_cast<double>(sample.step));
    bytes.push_back(static_cast<double>(*(sample.*counter)));
  }
  if (steps.empty()) return std::nullopt;
  if (const auto growth = growth_throughout(steps, bytes)) return growth;

  const auto half = std::lower_bound(steps.begin(), steps.end(), (steps.front() + steps.back()) / 2) - steps.begin();
  if (half == 0) return std::nullopt;
  const auto late = growth_throughout(std::span(steps).subspan(half), std::span(bytes).subspan(half));
  // The last tooth of a saw only climbs back to where the one before it ended.
  const double earlier_peak = *std::max_element(bytes.begin(), bytes.begin() + half);
  return late && late->last_bytes - earlier_peak >= late->total_bytes() / 2 ? late : std::nullopt;
}

std::optional<Growth> growth_of_workers(const RuleInput& input) {
  std::vector<double> numbers, bytes;
  for (const SensorSample& sample : input.steady_sensors()) {
    if (!(sample.workers_bytes > 0)) continue;
    numbers.push_back(static_cast<double>(numbers.size()));
    bytes.push_back(static_cast<double>(*sample.workers_bytes));
  }
  return growth_throughout(numbers, bytes);
}

std::optional<Growth> growth_behind_shortage(const RuleInput& input, MemoryCounter counter) {
  const auto growth = steady_growth(input, counter);
  return growth && growth->total_bytes() >= 0.1 * growth->last_bytes ? growth : std::nullopt;
}

}  // namespace torchpulse::rules
