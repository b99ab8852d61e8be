#include "tune/early_costs.h"

#include <algorithm>

#include "tune/first_epoch.h"
#include "tune/new_shapes.h"

namespace torchpulse::tune {
namespace {

constexpr double kShareOfTheBudget = 0.2;
constexpr int64_t kStepsWithKnownShapes = 80;

}  // namespace

void EarlyCosts::learn(Lab& lab, Measurement& baseline, Plan plan) {
  constexpr double kMargin = 2;  // the number of shapes is only a guess
  most_s_ = kShareOfTheBudget * lab.budget_s();
  auto cost_s = cost_of_all_shapes_s(baseline);
  if (cost_s && !baseline.script_ended && *cost_s <= kMargin * most_s_) {
    plan.least_s = plan.most_s = std::min(kMargin * *cost_s + plan.most_s, most_s_);
    if (plan.most_s > baseline.timed_s && lab.remaining_s() >= 2 * (baseline.process_s + plan.most_s)) {
      Measurement longer = lab.run_to_a_stop(trial_name({}) + ", until its shapes repeat", {}, plan);
      const auto left_s = cost_of_all_shapes_s(longer);
      if (longer.ok() && (longer.script_ended || !left_s)) {
        baseline = std::move(longer);
        cost_s = left_s;
      }
    }
  }
  Measurement run = baseline;
  set_new_shapes_aside(run);
  shapes_run_out_ = run.new_shapes.count > 0 && !cost_s;
  if (shapes_run_out_) least_steps_ = steps_until_known_shapes(run, kStepsWithKnownShapes);
  first_epoch_differs_ = has_unlike_epochs(run);
  epoch_steps_ = run.facts.first_epoch_steps.value_or(0);
  if (first_epoch_differs_) {
    least_steps_ = std::max(least_steps_, epoch_steps_ + kComparedSteps);
    set_first_epoch_aside(run);
  }
  lighter_by_s_ = std::max(-run.first_epoch.each_s(), 0.0);
  baseline_s_ = run.timed_s;
}

void EarlyCosts::set_aside(Measurement& run) {
  most_shapes_ = std::max(most_shapes_, run.facts.shapes);
  has_dear_shapes_ |= cost_of_all_shapes_s(run).has_value();
  set_new_shapes_aside(run);
  if (first_epoch_differs_) set_first_epoch_aside(run);
  // A run that was too slow to leave a light first epoch must not seem fast for that.
  if (const int64_t light = std::min(run.steps, epoch_steps_) - run.warmup_steps;
      run.first_epoch.count == 0 && light > 0 && lighter_by_s_ > 0)
    run.first_epoch = {light, -lighter_by_s_ * static_cast<double>(light)};
}

void EarlyCosts::extend(Plan& plan, std::optional<int64_t> script_steps) const {
  if (has_dear_shapes_ && script_steps) {
    plan.least_steps = std::max(plan.least_steps, *script_steps + 1 - plan.warmup_steps);
    plan.most_s = std::max(plan.most_s, 0.5 * most_s_);
  }
  if (least_steps_ == 0) return;
  plan.least_steps = std::max(plan.least_steps, least_steps_);
  plan.most_s = std::max(plan.most_s, 1.5 * baseline_s_);
}

double EarlyCosts::step_s(const Measurement& run, std::optional<int64_t> script_steps) const {
  if (!script_steps) {
    return shapes_run_out_ ? 0 : run.new_shapes.seconds / static_cast<double>(run.steps - run.warmup_steps);
  }
  // A script may end by the clock, and so after fewer steps when it is slower.
  const int64_t steps = run.script_ended ? run.steps : std::max(*script_steps, run.steps);
  const int64_t shapes = run.script_ended ? run.facts.shapes : most_shapes_;
  const double total_s = run.new_shapes.each_s() * static_cast<double>(shapes - 1) +
                         run.first_epoch.each_s() * static_cast<double>(epoch_steps_);
  return total_s / static_cast<double>(steps - 1);
}

}  // namespace torchpulse::tune
