#include "tune/trials.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "knowledge/device_kind.h"
#include "tune/search.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

constexpr int64_t kWarmupSteps = 10, kLeastTimedSteps = 40;
constexpr double kWarmupS = 3;
// The longest timed stretch, in usual ones: for a script whose steps are slow.
constexpr double kLongestStretch = 4;

std::string name_of(const Trial& trial) { return trial_name(trial.settings); }

std::string reseed_between(const Trial& trial, const Trial& reference) {
  Settings change = trial.settings;
  for (const auto& entry : reference.settings) {
    if (change.contains(entry.first) && change.at(entry.first) == entry.second) change.erase(entry.first);
  }
  const RandomShift shift = random_shift(change);
  if (shift == RandomShift::none) return "";
  return shift == RandomShift::from_the_start ? "all" : "after-first-step";
}

// A trial's first workers start before its timed steps. If each epoch needs new ones, those steps owe their share.
double unseen_restarts_s(const Measurement& run) {
  constexpr double kCyclePerStart = 1.5;  // as python/torchpulse/_recipe/loaders/upkeep.py has it
  const auto& loader = run.facts.loader;
  if (!loader || !loader->worker_kind.imports_script || !(loader->batches > 0)) return 0;
  if ((loader->persistent && !loader->made_anew) || pause_in(run)) return 0;
  const int64_t batches = loader->batches.value_or(1);
  const int64_t served = std::max<int64_t>(std::min(run.steps, batches) - run.warmup_steps, 0);
  return kCyclePerStart * run.first_batch_s * static_cast<double>(served) / static_cast<double>(batches);
}

// A search's first process finds cold caches: those of the disk, and of the kernels that CUDA compiles. The next ones
// may still be filling them.
Times without_cold_ones(Times times) {
  constexpr double kCold = 1.5, kStillWarming = 1.2;
  for (double factor = kCold; times.size() > 1; factor = kStillWarming) {
    if (times.front() <= factor * *std::max_element(times.begin() + 1, times.end())) break;
    times.erase(times.begin());
  }
  return times;
}

}  // namespace

void Trials::measure_baseline() {
  Plan plan{.warmup_steps = kWarmupSteps,
            .warmup_s = kWarmupS,
            .least_steps = kLeastTimedSteps,
            .least_s = lab_.stretch_s(),
            .most_s = kLongestStretch * lab_.stretch_s(),
            .pause_wait_s = kShareForAPause * lab_.budget_s()};
  Measurement run = lab_.run_to_a_stop(name_of(all.front()), {}, plan);
  if (!run.ok()) refuse_baseline(run);
  has_no_later_training_ = run.script_ended;
  // What was timed may be a first evaluation or the preparation of data.
  if (run.facts.training_ahead && !run.script_ended) {
    lab_.await_training(true);
    plan.kill_after_s = lab_.remaining_s() / 3;
    Measurement later = lab_.run_to_a_stop(name_of(all.front()) + ", up to its training", {}, plan);
    if (!later.ok() && !later.too_short && later.outcome != Outcome::timed_out) refuse_baseline(later);
    lab_.await_training(later.ok());
    has_no_later_training_ = later.too_short && later.steps == 0;
    if (later.ok()) run = std::move(later);
  }
  early_costs_.learn(lab_, run, plan);
  keep(all.front(), run);
  // Its workers had batches ready that the warm-up did not use up.
  if (plan_for({}, run).warmup_steps > std::max(run.warmup_steps, kWarmupSteps) && repeat(all.front(), "", 0))
    all.front().runs.erase(all.front().runs.begin());
  all.front().step_s = typical(step_times(all.front()));
}

bool Trials::outlasts(int64_t prefetched) const { return !script_steps_ || 3 * prefetched <= *script_steps_; }

Plan Trials::plan_for(const Settings& settings, const Measurement& like, int64_t steps) const {
  const int64_t prefetched = prefetched_steps(like, settings);
  const double longest_s = kLongestStretch * lab_.stretch_s();
  Plan plan{.warmup_steps = std::min(std::max(kWarmupSteps, prefetched), script_steps_.value_or(INT64_MAX) / 3),
            .warmup_s = first_use(settings) == FirstUse::compiles ? kUnlimited
                        : prefetched > kWarmupSteps               ? std::max(kWarmupS, longest_s)
                                                                  : kWarmupS,
            .least_s = lab_.stretch_s(),
            .most_s = longest_s,
            .last_step = stops_at_the_end_ ? *script_steps_ : 0,
            .compares = risk(settings) > 0};
  plan.least_steps = std::max({kLeastTimedSteps, 2 * prefetched, steps - plan.warmup_steps});
  early_costs_.extend(plan, script_steps_);
  // Settings can make a pause longer or shorter, so each run meets one if that is affordable.
  if (pause_) {
    const double reach_s = static_cast<double>(pause_->step) * usual_step_s(like);
    if (reach_s > kShareForAPause * lab_.budget_s()) return plan;
    plan.least_steps = std::max(plan.least_steps, pause_->step + 2 - plan.warmup_steps);
    plan.most_s = std::max(plan.most_s, 1.5 * (reach_s + pause_->seconds));
  }
  return plan;
}

void Trials::keep(Trial& trial, Measurement run) {
  run.facts.training_ahead &= !has_no_later_training_;
  most_steps_ = std::max(most_steps_, run.steps);
  early_costs_.set_aside(run);
  if (run.script_ended) {
    script_steps_ = most_steps_;
    // Otherwise it may run to its end, which some scripts choose by the clock.
    stops_at_the_end_ |= !can_time_to_its_end(run) || run.ending_s > 1;
  }
  const auto pause = pause_in(run);
  if (pause ? !is_hiccup(*pause, trial.runs) : pause_ && run.steps > pause_->step) pause_ = pause;
  // Batches that were ready beforehand seem to cost nothing, but n workers make them at most n times as fast.
  if (const auto& own = all.front().runs;
      !own.empty() && prefetched_steps(own.front()) == 0 && run.warmup_steps < prefetched_steps(run)) {
    const double batch_s = own.front().step_s() * own.front().summary.phases[Phase::data];
    const auto timed = static_cast<double>(run.steps - run.warmup_steps);
    run.timed_s = std::max(run.timed_s, timed * batch_s / static_cast<double>(run.facts.loader->workers));
  }
  if (const auto& own = all.front().runs;
      !own.empty() && prefetched_steps(own.front()) == 0 && prefetched_steps(run) > 0)
    run.timed_s += unseen_restarts_s(run);
  if (!run.agreement.empty()) trial.agreement = run.agreement;
  trial.runs.push_back(std::move(run));
  for (Trial& each : all) {
    if (!each.runs.empty()) each.step_s = typical(step_times(each));
  }
}

bool Trials::measure(Trial& trial, const Trial& rival, double reserve_s) {
  const Measurement& rivals = longest_run(rival);
  Plan plan = plan_for(trial.settings, rivals, rivals.steps);
  if (first_use(trial.settings) != FirstUse::compiles) plan.kill_after_s = 30 + 4 * rivals.process_s;
  Measurement run = lab_.run_to_a_stop(name_of(trial), {.settings = trial.settings}, plan, reserve_s);
  const GuardResult losses = check_losses(rivals.losses, run.losses);
  if (run.too_short || (run.ok() && run.script_ended && !is_nearly_all(run.steps, rivals.steps))) {
    // Most often a script's own check for a loss that is not finite.
    trial.verdict = losses.passed ? Verdict::failed : Verdict::diverged;
    trial.detail = losses.passed ? fmt::format("the script ended after {} steps", run.steps) : losses.detail;
  } else if (run.ok()) {
    keep(trial, std::move(run));
    return true;
  } else if (run.outcome != Outcome::interrupted) {
    trial.verdict = losses.finite ? verdict_of(run) : Verdict::diverged;
    trial.detail = losses.finite ? run.detail : losses.detail;
  }
  return false;
}

bool Trials::repeat(Trial& trial, const std::string& purpose, double reserve_s, int64_t steps) {
  const Plan plan = plan_for(trial.settings, trial.runs.back(), steps);
  Measurement run = lab_.run_to_a_stop(purpose + name_of(trial), {.settings = trial.settings}, plan, reserve_s);
  if (run.ok()) {
    keep(trial, std::move(run));
    return true;
  }
  if (run.outcome == Outcome::timed_out || run.outcome == Outcome::interrupted) return false;
  if (trial.settings.empty()) refuse_baseline(run);
  // While the search goes on, the best so far stays: the confirmation will see the failure again.
  if (!purpose.empty() || !trial.judged_at_s) {
    trial.verdict = verdict_of(run);
    trial.detail = run.detail;
  }
  return false;
}

double Trials::cost_s(const Trial& trial, int64_t steps) const {
  const Measurement& run = trial.runs.back();
  const Plan plan = plan_for(trial.settings, run, steps);
  const double timed_s = std::clamp(static_cast<double>(plan.least_steps) * run.step_s(), plan.least_s, plan.most_s);
  // A later run finds compiled code in the cache.
  const bool was_cold = trial.runs.size() == 1 && first_use(trial.settings) == FirstUse::compiles;
  return run.process_s - run.timed_s + timed_s - (was_cold ? 0.5 * run.warm_at_s : 0);
}

std::vector<Losses> Trials::chance_for(const Trial& trial, const Trial& reference) const {
  std::vector<Losses> repeats;
  for (const Measurement& run : reference.runs) repeats.push_back(run.losses);
  const auto reseeded = reseeded_.find({&reference, reseed_between(trial, reference)});
  if (reseeded != reseeded_.end()) repeats.push_back(reseeded->second);
  return repeats;
}

GuardResult Trials::guard(Trial& trial, Trial& reference, double reserve_s) {
  const bool has_only_outputs = all.front().runs.front().facts.infers && risk(trial.settings) > 0;
  if (const auto objection = has_only_outputs ? check_outputs(trial.agreement) : check_agreement(trial.agreement)) {
    trial.verdict = Verdict::diverged;
    trial.detail = *objection;
    return {.passed = false, .detail = *objection};
  }
  const auto check = [&] {
    return check_losses(longest_run(reference).losses, longest_run(trial).losses, chance_for(trial, reference));
  };
  GuardResult result = check();
  if (!result.passed && result.finite && lab_.has_time_for(cost_s(reference) + reserve_s)) {
    Plan plan = plan_for(reference.settings, longest_run(reference), result.steps);
    plan.reseed = reseed_between(trial, reference);
    Losses& reseeded = reseeded_[{&reference, plan.reseed}];
    if (!plan.reseed.empty() && static_cast<int64_t>(reseeded.size()) < result.steps) {
      const Recipe recipe{.settings = reference.settings};
      reseeded = lab_.run(name_of(reference) + ", with another seed", recipe, plan, reserve_s).losses;
    } else if (plan.reseed.empty() && reference.runs.size() < 2) {
      repeat(reference, "", reserve_s, result.steps);
    }
    result = check();
  }
  trial.checked_steps = result.steps;
  if (!result.passed) {
    trial.verdict = Verdict::diverged;
    trial.detail = result.detail;
  }
  return result;
}

Gain Trials::gain(const Trial& rival, const Trial& trial) const {
  Times before = step_times(rival);
  const Times after = step_times(trial);
  if (before.size() > after.size() + 1) before.erase(before.begin(), before.end() - std::ssize(after) - 1);
  return gain_from(before, after, rival, trial);
}

Gain Trials::fair_gain(Trial& rival, Trial& trial) const {
  const Times before = step_times(rival, rival.spent_runs), after = step_times(trial, trial.spent_runs);
  rival.step_s = typical(before);
  trial.step_s = typical(after);
  return gain_from(before, after, rival, trial);
}

size_t Trials::fresh_runs(const Trial& trial) const {
  return trial.spent_runs < trial.runs.size() ? step_times(trial, trial.spent_runs).size() : 0;
}

Gain Trials::gain_from(const Times& before, const Times& after, const Trial& rival, const Trial& trial) const {
  // A machine whose speed wanders within a run is no steadier between runs. On a GPU the host's times do not show it.
  double noise = 0;
  for (const Measurement* run : {&rival.runs.back(), &trial.runs.back()}) {
    if (device_kind(run->facts.device.type) == DeviceKind::cpu) noise = std::max(noise, wander(run->step_times_s));
  }
  return gain_between(before, after, {step_times(rival), step_times(trial)}, noise);
}

Times Trials::step_times(const Trial& trial, size_t skipped) const {
  Times times;
  for (size_t i = skipped < trial.runs.size() ? skipped : 0; i < trial.runs.size(); ++i) {
    const Measurement& run = trial.runs[i];
    const auto pause = pause_in(run);
    const double step_s = pause && is_hiccup(*pause, trial.runs) ? usual_step_s(run) : whole_step_s(run, pause_);
    times.push_back(step_s + early_costs_.step_s(run, script_steps_));
  }
  return &trial == &all.front() && times.size() == trial.runs.size() ? without_cold_ones(times) : times;
}

int64_t prefetched_steps(const Measurement& run, const Settings& settings) {
  const auto& loader = run.facts.loader;
  if (!loader) return 0;
  return setting<int64_t>(settings, "num_workers").value_or(loader->workers) *
         setting<int64_t>(settings, "prefetch_factor").value_or(loader->prefetch_factor);
}

const Measurement& longest_run(const Trial& trial) {
  return *std::max_element(trial.runs.rbegin(), trial.runs.rend(),
                           [](const Measurement& a, const Measurement& b) { return a.steps < b.steps; });
}

}  // namespace torchpulse::tune
