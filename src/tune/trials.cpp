#include "tune/trials.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tune/search.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

constexpr int64_t kWarmupSteps = 10, kLeastTimedSteps = 40, kMostSteps = 100'000;
constexpr double kWarmupS = 3;
// The longest timed stretch, in usual ones: for a script whose steps are slow.
constexpr double kLongestStretch = 6;

std::string name_of(const Trial& trial) {
  return trial.settings.empty() ? "the script as it is" : settings_text(trial.settings);
}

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
  if (loader->persistent && !loader->made_anew) return 0;
  const int64_t batches = loader->batches.value_or(1);
  const int64_t served = std::max<int64_t>(std::min(run.steps, batches) - run.warmup_steps, 0);
  return kCyclePerStart * run.first_batch_s * static_cast<double>(served) / static_cast<double>(batches);
}

}  // namespace

void Trials::measure_baseline() {
  Plan plan{.warmup_steps = kWarmupSteps,
            .warmup_s = kWarmupS,
            .least_steps = kLeastTimedSteps,
            .least_s = lab_.stretch_s(),
            .most_s = kLongestStretch * lab_.stretch_s()};
  Measurement run = lab_.run_to_a_stop(name_of(all.front()), {}, plan);
  if (!run.ok()) refuse_baseline(run);
  // What was timed may be a first evaluation or the preparation of data.
  if (run.facts.training_ahead && !run.script_ended) {
    lab_.await_training(true);
    plan.kill_after_s = lab_.remaining_s() / 3;
    Measurement later = lab_.run_to_a_stop(name_of(all.front()) + ", up to its training", {}, plan);
    if (!later.ok() && !later.too_short && later.outcome != Outcome::timed_out) refuse_baseline(later);
    lab_.await_training(later.ok());
    if (later.ok()) run = std::move(later);
  }
  warmup_steps_ = run.warmup_steps;
  last_step_ = run.steps;
  keep(all.front(), run);
  widen_window(all.front());
}

void Trials::widen_window(const Trial& best, int64_t prefetched) {
  const Measurement& run = best.runs.back();
  prefetched = std::max(prefetched, prefetched_steps(run));
  const auto stretch_steps = static_cast<int64_t>(lab_.stretch_s() / run.step_s());
  const auto most_steps = static_cast<int64_t>(kLongestStretch * lab_.stretch_s() / run.step_s());
  const int64_t warmup = std::max(warmup_steps_, std::min(prefetched, most_steps));
  const int64_t timed = std::max(stretch_steps, std::min(std::max(2 * prefetched, kLeastTimedSteps), most_steps));
  const int64_t last = std::clamp(warmup + timed, last_step_, std::max(last_step_, script_steps_.value_or(kMostSteps)));
  const int64_t fitting_warmup = std::max(warmup_steps_, std::min(warmup, last / 3));
  // A new window costs a process, so it has to be much longer, or leave out batches that were ready beforehand.
  if (last < 2 * last_step_ && 5 * fitting_warmup < 6 * warmup_steps_) return;
  warmup_steps_ = fitting_warmup;
  last_step_ = last;
  ++window_;
}

bool Trials::outlasts(int64_t prefetched) const { return 3 * prefetched <= script_steps_.value_or(kMostSteps); }

void Trials::fit_window(Trial& best, int64_t prefetched, double reserve_s) {
  widen_window(best, prefetched);
  if (best.runs.back().window != window_) repeat(best, "", reserve_s);
}

Plan Trials::plan_for(const Trial& trial, double most_s) const {
  return {.warmup_steps = warmup_steps_,
          .warmup_s = first_use(trial.settings) == FirstUse::compiles ? kUnlimited : std::max(kWarmupS, most_s),
          .least_steps = last_step_ - warmup_steps_,
          .most_s = most_s};
}

void Trials::keep(Trial& trial, Measurement run) {
  if (run.script_ended) {
    script_steps_ = last_step_ = run.steps;
    warmup_steps_ = run.warmup_steps;
  }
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
  run.window = window_;
  trial.runs.push_back(std::move(run));
  trial.step_s = typical(step_times(trial));
}

bool Trials::measure(Trial& trial, const Trial& rival, double reserve_s) {
  if (&trial == &rival) return repeat(trial, "", reserve_s);
  Plan plan = plan_for(trial, lab_.stretch_s() + 2 * rival.runs.back().timed_s);
  if (first_use(trial.settings) != FirstUse::compiles) plan.kill_after_s = 30 + 4 * rival.runs.back().process_s;
  Measurement run = lab_.run(name_of(trial), {.settings = trial.settings}, plan, reserve_s);
  if (run.ok() && run.script_ended) {
    // Most often a script's own check for a loss that is not finite.
    const GuardResult losses = check_losses(longest_run(rival).losses, run.losses);
    trial.verdict = losses.passed ? Verdict::failed : Verdict::diverged;
    trial.detail = losses.passed ? fmt::format("the script ended after {} steps", run.steps) : losses.detail;
  } else if (run.ok()) {
    keep(trial, std::move(run));
    return true;
  } else if (trial.runs.empty() || run.outcome == Outcome::failed || run.outcome == Outcome::out_of_memory) {
    const GuardResult losses = check_losses(longest_run(rival).losses, run.losses);
    trial.verdict = losses.finite ? verdict_of(run) : Verdict::diverged;
    trial.detail = losses.finite ? run.detail : losses.detail;
  }
  return false;
}

bool Trials::repeat(Trial& trial, const std::string& purpose, double reserve_s) {
  const Plan plan = plan_for(trial, kLongestStretch * lab_.stretch_s());
  Measurement run = lab_.run_to_a_stop(purpose + name_of(trial), {.settings = trial.settings}, plan, reserve_s);
  if (run.ok()) {
    keep(trial, std::move(run));
    return true;
  }
  if (run.outcome == Outcome::timed_out || run.outcome == Outcome::interrupted) return false;
  if (trial.settings.empty()) refuse_baseline(run);
  // While the search goes on, the best so far stays: the confirmation will see the failure again.
  if (!purpose.empty()) {
    trial.verdict = verdict_of(run);
    trial.detail = run.detail;
  }
  return false;
}

double Trials::cost_s(const Trial& trial) const {
  const Measurement& run = trial.runs.back();
  const double timed_s = static_cast<double>(last_step_ - warmup_steps_) * run.step_s();
  return run.process_s - run.timed_s + std::min(timed_s, kLongestStretch * lab_.stretch_s());
}

std::vector<Losses> Trials::chance_for(const Trial& trial, const Trial& reference) const {
  std::vector<Losses> repeats;
  for (const Measurement& run : reference.runs) repeats.push_back(run.losses);
  const auto reseeded = reseeded_.find({&reference, reseed_between(trial, reference)});
  if (reseeded != reseeded_.end()) repeats.push_back(reseeded->second);
  return repeats;
}

GuardResult Trials::guard(Trial& trial, Trial& reference, double reserve_s) {
  const auto check = [&] {
    return check_losses(longest_run(reference).losses, longest_run(trial).losses, chance_for(trial, reference));
  };
  GuardResult result = check();
  if (!result.passed && result.finite && lab_.has_time_for(cost_s(reference) + reserve_s)) {
    Plan plan = plan_for(reference, kLongestStretch * lab_.stretch_s());
    plan.reseed = reseed_between(trial, reference);
    Losses& reseeded = reseeded_[{&reference, plan.reseed}];
    if (!plan.reseed.empty() && static_cast<int64_t>(reseeded.size()) < result.steps) {
      const Recipe recipe{.settings = reference.settings};
      reseeded = lab_.run(name_of(reference) + ", with another seed", recipe, plan, reserve_s).losses;
    } else if (plan.reseed.empty() && reference.runs.size() < 2) {
      repeat(reference, "", reserve_s);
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
  return gain_between(before, after, repeats_of({&rival, &trial}));
}

Times step_times(const Trial& trial, size_t skipped) {
  Times times;
  for (size_t i = 0; i < trial.runs.size(); ++i) {
    const bool counts = skipped < trial.runs.size() ? i >= skipped : trial.runs[i].window == trial.runs.back().window;
    if (counts) times.push_back(trial.runs[i].step_s());
  }
  return times;
}

std::vector<Times> repeats_of(std::initializer_list<const Trial*> trials) {
  std::vector<Times> repeats;
  for (const Trial* trial : trials) {
    std::map<int, Times> by_window;
    for (const Measurement& run : trial->runs) by_window[run.window].push_back(run.step_s());
    for (const auto& entry : by_window) repeats.push_back(entry.second);
  }
  return repeats;
}

const Measurement& longest_run(const Trial& trial) {
  return *std::max_element(trial.runs.rbegin(), trial.runs.rend(),
                           [](const Measurement& a, const Measurement& b) { return a.steps < b.steps; });
}

}  // namespace torchpulse::tune
