#include "tune/lab.h"

#include <fmt/format.h>

#include <algorithm>

#include "knowledge/device_kind.h"

namespace torchpulse::tune {

Measurement Lab::run(const std::string& purpose, const Recipe& recipe, Plan plan, double reserve_s) {
  if (interrupted()) return {.outcome = Outcome::interrupted};
  const bool budget_is_the_limit = remaining_s() - reserve_s < plan.kill_after_s;
  if (budget_is_the_limit) plan.kill_after_s = remaining_s() - reserve_s;
  plan.awaits_training = awaits_training_;
  announce_(purpose);
  Measurement run = runner_(recipe, plan);
  elapsed_s_ += run.process_s;
  run.process_s -= run.bytecode_s;
  if (run.outcome == Outcome::interrupted) stopped_ = Stop::interrupted;
  if (run.outcome == Outcome::timed_out) {
    run.detail = fmt::format("not done after {:.0f} s", run.process_s);
    if (budget_is_the_limit) stopped_ = Stop::budget;
  }
  return run;
}

Measurement Lab::run_to_a_stop(const std::string& purpose, const Recipe& recipe, Plan plan, double reserve_s) {
  constexpr int64_t kFewestSteps = 5;
  Measurement first = run(purpose, recipe, plan, reserve_s);
  if (!first.ok() || !first.script_ended) return first;
  if (first.steps < kFewestSteps) {
    first.outcome = Outcome::failed;
    first.too_short = true;
    first.detail = first.steps == 0 || first.facts.training_ahead
                       ? "it ended with no training step"
                       : fmt::format("it ended after step {}, and timing needs {} steps", first.steps, kFewestSteps);
    return first;
  }
  const int64_t warmup_steps = std::min(first.warmup_steps, first.steps / 3);
  if (can_time_to_its_end(first) && first.steps - first.warmup_steps >= std::max<int64_t>(3, first.steps / 3))
    return first;
  plan.warmup_steps = warmup_steps;
  plan.least_steps = first.steps - warmup_steps;
  plan.last_step = first.steps;
  Measurement second = run(purpose, recipe, plan, reserve_s);
  second.script_ended = true;
  if (second.ok() && second.steps <= second.warmup_steps) second.outcome = Outcome::failed;
  return second;
}

bool Lab::has_time_for(double seconds) {
  if (stopped_ == Stop::none && seconds > remaining_s()) stopped_ = Stop::budget;
  return !interrupted() && seconds <= remaining_s();
}

double Lab::stretch_s() const { return std::clamp(budget_s_ / 150, 1.0, 10.0); }

bool can_time_to_its_end(const Measurement& run) {
  const DeviceKind device = device_kind(run.facts.device.type);
  return device == DeviceKind::cpu || device == DeviceKind::cuda;
}

Verdict verdict_of(const Measurement& run) {
  if (run.outcome == Outcome::out_of_memory) return Verdict::out_of_memory;
  return run.outcome == Outcome::timed_out ? Verdict::not_confirmed : Verdict::failed;
}

int64_t prefetched_steps(const Measurement& run) {
  const auto& loader = run.facts.loader;
  return loader ? loader->workers * loader->prefetch_factor : 0;
}

}  // namespace torchpulse::tune
