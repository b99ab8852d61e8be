#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/stats.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr size_t kPaceStretches = 6, kFewestStepsInAStretch = 5, kMostStepsInAStretch = 2000;
constexpr double kUnexplainedSlowdown = 1.5;  // from the first stretch to the last
constexpr double kMoreWork = 1.3;

// The median of each phase, in each stretch of the steady steps.
using Pace = std::array<ByPhase<double>, kPaceStretches>;

Pace pace_of(std::span<const Step> steps) {
  Pace pace{};
  const size_t length = steps.size() / kPaceStretches, stride = length / kMostStepsInAStretch + 1;
  for (size_t stretch = 0; stretch < kPaceStretches; ++stretch) {
    for (size_t phase = 0; phase < kPhaseCount; ++phase) {
      std::vector<double> times;
      for (size_t i = 0; i < length; i += stride)
        times.push_back(static_cast<double>(steps[stretch * length + i].phase_ns[phase]));
      pace[stretch][phase] = median(std::move(times)).value_or(0);
    }
  }
  return pace;
}

// Shapes are numbered as they appear.
bool inputs_stay_alike(std::span<const Step> steps) {
  const size_t length = steps.size() / kPaceStretches;
  uint32_t early_shapes = 0, early_samples = 0;
  for (const Step& step : steps.first(length)) {
    early_shapes = std::max(early_shapes, step.shape);
    early_samples = std::max(early_samples, step.samples);
  }
  const auto late = steps.last(length);
  const auto alike = std::count_if(late.begin(), late.end(), [=](const Step& step) {
    return step.shape <= early_shapes && step.samples <= early_samples;
  });
  return 2 * alike > std::ssize(late);
}

// More work for the model, or a machine that has slowed, stretches all of `controls`. That growth is divided out.
Pace without_common_growth(Pace pace, std::initializer_list<Phase> controls) {
  const ByPhase<double> first = pace.front();
  for (ByPhase<double>& stretch : pace) {
    std::optional<double> least;
    for (const Phase phase : controls) {
      if (first[phase] > 0)
        least = std::min(least.value_or(std::numeric_limits<double>::max()), stretch[phase] / first[phase]);
    }
    for (double& time : stretch) time /= std::max(least.value_or(1), 1.0);
  }
  return pace;
}

bool has_grown(const Pace& pace, Phase phase) { return pace.back()[phase] > kMoreWork * pace.front()[phase]; }

// The stretches in which the phase does not rise at a quarter of its overall rate.
int flat_stretches(const Pace& pace, Phase phase) {
  const double rise = (pace.back()[phase] - pace.front()[phase]) / (kPaceStretches - 1);
  int flat = 0;
  for (size_t i = 1; i < kPaceStretches; ++i) flat += pace[i][phase] - pace[i - 1][phase] <= std::max(rise, 0.0) / 4;
  return flat;
}

struct Slowdown {
  Phase phase = Phase::other;  // that has grown most
  double first = 0, last = 0;  // a step's time at the two ends
  double share = 0;            // of the steps' time that the growth takes
};

// Waits for the GPU or for other ranks grow for reasons that are not this script's.
std::optional<Slowdown> steady_slowdown(const Pace& pace, int flat_allowed) {
  Slowdown slowdown;
  std::array<double, kPaceStretches> totals{}, added{};
  double most = 0;
  for (size_t index = 0; index < kPhaseCount; ++index) {
    const auto phase = static_cast<Phase>(index);
    const bool is_own = phase != Phase::sync && phase != Phase::transfer && phase != Phase::communication;
    const bool rises = is_own && flat_stretches(pace, phase) <= flat_allowed;
    // The first stretch is half a stretch from the start.
    const double start = std::max(pace[0][phase] - std::max(pace[1][phase] - pace[0][phase], 0.0) / 2, 0.0);
    for (size_t i = 0; i < kPaceStretches; ++i) {
      totals[i] += pace[i][phase];
      if (rises) added[i] += pace[i][phase] - start;
    }
    if (!rises || pace.back()[phase] - start <= most) continue;
    most = pace.back()[phase] - start;
    slowdown.phase = phase;
  }
  if (most <= 0) return std::nullopt;
  slowdown.first = totals.front();
  slowdown.last = totals.front() + added.back() - added.front();
  slowdown.share = mean(added).value_or(0) / mean(totals).value_or(1);
  return slowdown;
}

std::optional<Slowdown> slowdown_from_hooks(std::span<const Step> steps) {
  const Pace pace = pace_of(steps);
  // Hooks can slow both passes. Larger inputs do too, but leave the optimizer as it was.
  return steady_slowdown(inputs_stay_alike(steps) ? without_common_growth(pace, {Phase::optimizer})
                                                  : without_common_growth(pace, {Phase::forward, Phase::backward}),
                         1);
}

std::optional<Slowdown> slowdown_of_unknown_cause(std::span<const Step> steps) {
  if (!inputs_stay_alike(steps)) return std::nullopt;
  const Pace pace = without_common_growth(pace_of(steps), {Phase::forward, Phase::backward});
  // Layers are being unfrozen, or an agent's episodes get longer.
  if (has_grown(pace, Phase::optimizer) || has_grown(pace, Phase::evaluation)) return std::nullopt;
  const auto slowdown = steady_slowdown(pace, 0);
  return slowdown && slowdown->last >= kUnexplainedSlowdown * slowdown->first ? slowdown : std::nullopt;
}

// By the samples if there are any, since those reach into the model.
std::optional<Location> costliest_line_in(const RuleInput& input, Phase phase) {
  std::map<std::pair<std::string_view, int>, int64_t> totals;
  std::optional<Location> found = location_of(input.slowest_site(phase));
  int64_t most = 0;
  for (const Stack& stack : input.rank.stacks) {
    if (stack.phase != phase || stack.location.file.empty()) continue;
    int64_t& total = totals[{stack.location.file, stack.location.line}];
    total += stack.python_ns + stack.native_ns + stack.blocked_ns;
    if (total > most) found = stack.location;
    most = std::max(most, total);
  }
  return found;
}

std::string growth_advice(Phase phase) {
  if (phase == Phase::backward) {
    return "The graph probably reaches back into earlier steps. Detach whatever is carried from one step to the next, "
           "such as a hidden state or a running loss, and remove retain_graph=True.";
  }
  return "Look for something that grows with each step and is gone through each time: a list that is summed, copied or "
         "saved, or a tensor that is extended with torch.cat. Keep a running total, or only the latest entries.";
}

}  // namespace

Findings slowing_down(const RuleInput& input) {
  const auto steps = steady_steps(input.rank, input.summary);
  if (steps.size() < kPaceStretches * kFewestStepsInAStretch) return {};
  const auto hooks = last_note<KeptHooksNote>(input.rank);
  const auto slowdown = hooks ? slowdown_from_hooks(steps) : slowdown_of_unknown_cause(steps);
  if (!slowdown) return {};
  const MeanStep& step = input.step;
  const double usual_time = step.time - (slowdown->phase == Phase::checkpoint ? 0 : step.phase[Phase::checkpoint]) -
                            step.phase[Phase::evaluation];
  auto finding = time_finding(input, recoverable(input, slowdown->share * usual_time));
  if (!finding) return {};

  finding->evidence =
      fmt::format("Steps grow steadily slower, from {} to {}, mostly in `{}`.", format_duration(slowdown->first),
                  format_duration(slowdown->last), kPhaseNames[static_cast<size_t>(slowdown->phase)]);
  if (hooks) {
    const auto each =
        static_cast<double>(hooks->hooks.value_or(1)) / std::max(static_cast<double>(hooks->steps.value_or(1)), 1.0);
    finding->severity = Severity::warning;
    finding->location = hooks->location;
    finding->evidence += fmt::format(" This line registers {} in each step, and they pile up.", counted(each, "hook"));
    finding->advice = "Register the hook once, before the loop, or keep its handle and call handle.remove() after use.";
  } else {
    finding->location = costliest_line_in(input, slowdown->phase);
    finding->evidence += " The inputs have not grown.";
    if (finding->location) finding->evidence += " This line takes the most time there, and is probably the cause.";
    finding->advice = growth_advice(slowdown->phase);
  }
  return {*finding};
}

}  // namespace torchpulse::rules
