#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "analysis/rules/rules.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr double kShortestGroup = 2.0 * kSecond;
constexpr double kThrottledSlowdown = 1.15;
constexpr double kLoweredClock = 0.95;
constexpr double kFarBelowTopClock = 0.7;

struct Brake {
  bool (*applied)(const SensorSample&);
  const char* cause;
  const char* advice;
};

constexpr std::array kBrakes = {
    Brake{[](const SensorSample& s) { return s.low_power_mode > 0; }, "Low Power Mode",
          "Turn Low Power Mode off in System Settings, under Battery, and plug the Mac in."},
    Brake{[](const SensorSample& s) {
            return (s.throttle.value_or(0) & kThrottledByHeat) != 0 || s.thermal_pressure > 0;
          },
          "heat", "Improve the cooling: clear the vents, and put a laptop on a hard surface or a stand."},
    Brake{[](const SensorSample& s) { return (s.throttle.value_or(0) & kThrottledByPower) != 0; }, "the power limit",
          "Compare the limit with the card's maximum (nvidia-smi -q -d POWER); an administrator can raise it."},
};

// The steps that began while a brake was applied, or while it was not.
struct StepGroup {
  double time = 0, steps = 0, busy = 0, clock = 0, clock_readings = 0;

  bool telling() const { return time >= kShortestGroup && steps >= 3; }
  std::optional<double> mean_clock() const {
    return clock_readings > 0 ? std::optional(clock / clock_readings) : std::nullopt;
  }
};

std::array<StepGroup, 2> split_by_brake(const RuleInput& input, const Brake& brake) {
  std::array<StepGroup, 2> groups;
  const auto samples = input.steady_sensors();
  auto sample = samples.begin();
  input.each_steady_step([&](const Step& step, int64_t) {
    while (sample != samples.end() && sample->time_ns < step.start_ns) ++sample;
    if (sample == samples.end()) return;
    StepGroup& group = groups[brake.applied(*sample)];
    // Pauses for other work would fall by chance on one side.
    group.time += static_cast<double>(step.duration_ns() - step.phase_ns[Phase::checkpoint] -
                                      step.phase_ns[Phase::evaluation] - step.restart_ns);
    group.steps += 1;
    group.busy += sample->gpu_busy.value_or(0);
    if (input.on_gpu() && sample->gpu_clock_mhz) {
      group.clock += *sample->gpu_clock_mhz;
      group.clock_readings += 1;
    }
  });
  return groups;
}

std::optional<Finding> slowed_by(const RuleInput& input, const Brake& brake) {
  const auto [free, braked] = split_by_brake(input, brake);
  if (!braked.telling()) return std::nullopt;
  const auto clock = braked.mean_clock();
  Finding finding{.severity = Severity::warning, .advice = brake.advice};
  if (free.telling()) {
    const double before = free.time / free.steps, after = braked.time / braked.steps;
    const auto free_clock = free.mean_clock();
    const bool clocks_known = clock && free_clock;
    if (after < kThrottledSlowdown * before || (clocks_known && *clock > kLoweredClock * *free_clock))
      return std::nullopt;
    finding.expected_speedup = (free.time + braked.time) / (before * (free.steps + braked.steps));
    finding.weight = 1 - 1 / *finding.expected_speedup;
    finding.evidence = fmt::format("Under {} a step takes {} in place of {}.", brake.cause, format_duration(after),
                                   format_duration(before));
    if (clocks_known)
      finding.evidence += fmt::format(" The GPU's clock fell from {:.0f} to {:.0f} MHz.", *free_clock, *clock);
    return finding;
  }
  // With no time to compare with, only a busy GPU's clock shows that speed was lost.
  const auto top = input.rank.device.max_clock_mhz;
  if (!clock || !top || *clock > kFarBelowTopClock * *top || braked.busy < 0.8 * braked.steps) return std::nullopt;
  finding.weight = 1 - *clock / *top;
  finding.evidence = fmt::format("Under {} the busy GPU runs at {:.0f} of its {:.0f} MHz.", brake.cause, *clock, *top);
  return finding;
}

}  // namespace

Findings throttled(const RuleInput& input) {
  const auto samples = input.steady_sensors();
  for (const Brake& brake : kBrakes) {
    if (std::none_of(samples.begin(), samples.end(), brake.applied)) continue;
    if (const auto finding = slowed_by(input, brake)) return {*finding};
  }
  return {};
}

}  // namespace torchpulse::rules
