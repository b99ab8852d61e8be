// A training script on paper, so that searches of many processes run in no time.
#pragma once

#include <cmath>
#include <random>

#include "tune/batch.h"
#include "tune/first_epoch.h"
#include "tune/search.h"

namespace torchpulse::tune {

struct SimulatedScript {
  ScriptFacts facts{.device = {.type = "cuda", .memory_limit_bytes = 8'000'000'000, .capability = "9.0"},
                    .torch_version = "2.11.0+cu130",
                    .cores = 16,
                    .has_model = true,
                    .float32 = true,
                    .operators = 300};
  double step_s = 0.1, start_s = 4, compile_s = 25;
  double noise = 0;       // between processes
  double heat_per_s = 0;  // how much slower the machine gets
  int64_t steps = 1'000'000;
  std::map<std::string, double> speedups;  // by "precision=bf16"
  std::function<void(const Settings&, const Plan&, Measurement&)> twist = [](auto&, auto&, auto&) {};
  std::mt19937 random{1};

  double window_noise = 0;  // between the windows of a duel
  int64_t pause_every = 0;  // steps
  double pause_s = 0;
  std::function<void(const Settings&, DuelReport&)> twist_duel = [](auto&, auto&) {};

  uint32_t shapes = 1;     // that it draws from
  double new_shape_s = 0;  // unless cudnn_benchmark is off

  int64_t epoch_steps = 0;
  double first_epoch_s = 0;  // more in each of its steps

  double clock_s = 0;
  std::vector<std::string> processes;

  double luck(double size) { return std::exp(size * std::normal_distribution<>()(random)); }

  double step_with(const Settings& settings, double at_s = 0) const {
    double seconds = step_s * (1 + heat_per_s * (clock_s + at_s));
    for (const auto& entry : settings) {
      if (const auto found = speedups.find(settings_text({entry})); found != speedups.end()) seconds /= found->second;
    }
    return seconds;
  }

  Measurement duel(const Plan& plan) {
    Measurement run{.outcome = Outcome::measured, .process_s = start_s, .steps = plan.warmup_steps};
    const double pace = luck(noise);
    for (std::optional<DuelOrder> order = plan.duelling->first; order && !run.script_ended;) {
      DuelReport report;
      for (int64_t pair = 0; pair < order->pairs && !report.is_cut; ++pair) {
        run.steps += 2 * order->steps + 1;
        run.script_ended = report.is_cut = run.steps > steps;
        if (report.is_cut) break;
        report.best.push_back(pace * luck(window_noise) * step_with(order->best, run.process_s));
        report.candidate.push_back(pace * luck(window_noise) * step_with(order->candidate, run.process_s));
        run.process_s += static_cast<double>(order->steps + 1) * (report.best.back() + report.candidate.back());
      }
      twist_duel(order->candidate, report);
      if (run.process_s > plan.kill_after_s) break;
      order = plan.duelling->next(report, run.process_s);
    }
    return run;
  }

  Measurement time_a_stretch(const Settings& settings, const Plan& plan) {
    const double seconds = step_with(settings) * luck(noise);
    Measurement run{.outcome = Outcome::measured, .samples_per_step = 32, .facts = facts};
    std::mt19937 dice(7);
    std::set<uint32_t> seen;
    const auto next_step_s = [&] {
      const bool is_new = seen.insert(run.shapes.emplace_back(1 + dice() % shapes)).second;
      const double early_s = std::ssize(run.shapes) <= epoch_steps ? first_epoch_s : 0;
      return seconds + early_s + (is_new && setting<bool>(settings, "cudnn_benchmark") != false ? new_shape_s : 0);
    };
    const double first_s = run.warm_at_s = next_step_s();
    for (run.warmup_steps = 1; run.warmup_steps < std::min(plan.warmup_steps, steps); ++run.warmup_steps) {
      if (run.warm_at_s - first_s >= plan.warmup_s - 1e-9) break;
      run.warm_at_s += next_step_s();
    }
    bool awaits_pause = facts.infers_first;
    for (run.steps = run.warmup_steps; !(run.script_ended = run.steps == steps);) {
      const bool pauses = pause_every > 0 && run.steps % pause_every == 0;
      ++run.steps;
      awaits_pause &= !pauses;
      run.timed_s += run.step_times_s.emplace_back(next_step_s() + (pauses ? pause_s : 0));
      const int64_t timed = run.steps - run.warmup_steps;
      const bool is_enough =
          (timed >= plan.least_steps && run.timed_s >= plan.least_s) || (timed >= 3 && run.timed_s >= plan.most_s);
      if (epoch_steps > 0 && run.steps > epoch_steps) run.facts.first_epoch_steps = epoch_steps;
      if (epoch_steps > 0) awaits_pause = run.steps < epoch_steps + run.warmup_steps + kComparedSteps;
      if (run.steps == plan.last_step || (is_enough && !(awaits_pause && run.timed_s < plan.pause_wait_s))) break;
    }
    if (shapes > 1) run.facts.shapes = std::ssize(seen);
    if (settings.contains("compile")) run.warm_at_s += std::exchange(compile_s, 5);
    run.process_s = start_s + run.warm_at_s + run.timed_s;
    run.summary.phases[Phase::forward] = run.summary.phases[Phase::backward] = 0.5;
    run.summary.gpu_busy = 0.99;
    for (int64_t step = 0; step < run.steps; ++step) run.losses.emplace_back(1 + 50.0 / static_cast<double>(50 + step));
    twist(settings, plan, run);
    return run;
  }

  Measurement run(const Recipe& recipe, const Plan& plan) {
    processes.push_back(plan.duelling ? "switching" : settings_text(recipe.settings));
    Measurement run = plan.duelling ? duel(plan) : time_a_stretch(recipe.settings, plan);
    if (run.process_s > plan.kill_after_s) run = {.outcome = Outcome::timed_out, .process_s = plan.kill_after_s};
    clock_s += run.process_s;
    return run;
  }

  Result tune(double budget_s = 300, const std::optional<BatchOptions>& batch = std::nullopt) {
    Lab lab([this](const Recipe& recipe, const Plan& plan) { return run(recipe, plan); }, budget_s, [](auto&) {});
    Result result = search(lab, {});
    if (batch) sweep_batch_sizes(lab, *batch, result);
    result.stopped = lab.stopped();
    return result;
  }
};

}  // namespace torchpulse::tune
