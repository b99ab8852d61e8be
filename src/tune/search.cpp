#include "tune/search.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "tune/setting_specs.h"
#include "tune/trials.h"

namespace torchpulse::tune {
namespace {

constexpr double kLeastGain = 1.03;  // less is not worth a change
constexpr double kLeastSureGain = 1.01;
constexpr double kClearGain = 1.5;  // no heat and no noise explains it, and the confirmation will check it anyway
constexpr size_t kMostRuns = 3, kLeastPairs = 2, kMostPairs = 5;
constexpr double kPreciseEnough = 1.1;
constexpr double kLeastCompileS = 20;

// A small gain gets a pair more, as stopping at the first good look would let noise through.
bool is_settled(const Gain& gain, size_t pairs) {
  if (pairs < kLeastPairs) return false;
  if (gain.factor < kLeastGain) return true;
  const bool precise = gain.high() < kPreciseEnough * gain.factor;
  return precise && gain.low() > kLeastGain && (pairs > kLeastPairs || gain.factor >= kClearGain);
}

double startup_s(const Measurement& run) {
  return run.warm_at_s - static_cast<double>(run.warmup_steps) * run.step_s();
}

double quickest_startup_s(const Trial& trial) {
  double quickest = kUnlimited;
  for (const Measurement& run : trial.runs) quickest = std::min(quickest, startup_s(run));
  return quickest;
}

// The batches that the script's workers would have ready, if this change lengthens their queue; else 0.
int64_t longer_queue(const Measurement& best, const Settings& change) {
  const auto& loader = best.facts.loader;
  if (!loader || loader->workers == 0) return 0;
  const int64_t queue = setting<int64_t>(change, "num_workers").value_or(loader->workers) *
                        setting<int64_t>(change, "prefetch_factor").value_or(loader->prefetch_factor);
  return queue > prefetched_steps(best) ? queue : 0;
}

// Null unless the setting was never in force in `run`.
const SettingStatus* left_out(const Measurement& run, const std::string& name) {
  const auto found = std::find_if(run.statuses.begin(), run.statuses.end(), [&](const SettingStatus& status) {
    return status.name == name && status.state == SettingState::left_out;
  });
  return found == run.statuses.end() ? nullptr : &*found;
}

class Search {
 public:
  Search(Lab& lab, const SearchOptions& options) : lab_(lab), options_(options), trials_(lab) {}

  Result run() {
    trials_.measure_baseline();
    options_.on_verdict(baseline());
    while (const auto candidate = next_candidate()) attempt(*candidate);
    while (!best().settings.empty() && !confirm()) {
    }
    return result();
  }

 private:
  Trial& baseline() { return trials_.all.front(); }
  Trial& best() { return *best_; }

  // Two pairs of processes if the budget is ample, and at least one of the winner.
  double reserve_s() {
    const double winner_s = best().runs.back().process_s, pair_s = winner_s + baseline().runs.back().process_s;
    return options_.reserve_s + std::clamp(0.25 * lab_.budget_s(), winner_s, kLeastPairs * pair_s);
  }

  std::optional<Candidate> next_candidate() {
    for (Candidate candidate : candidates(best().runs.back(), best().settings, history_)) {
      const auto is_skipped = [&](const auto& entry) { return options_.skipped.contains(entry.first); };
      std::erase_if(candidate.change, is_skipped);
      std::erase_if(candidate.along, is_skipped);
      if (merged(best().settings, candidate.change) == best().settings || was_tried(candidate.change)) continue;
      if (!trials_.outlasts(longer_queue(best().runs.back(), candidate.change))) continue;
      const bool compiles = first_use(candidate.change) == FirstUse::compiles;
      const double cost_s = best().runs.back().process_s + (compiles ? kLeastCompileS : 0);
      // The first candidate is tried even if no time is left to confirm it.
      if (lab_.has_time_for(cost_s + (history_.empty() ? 0 : reserve_s()))) return candidate;
      untried_.insert(settings_text(candidate.change));
    }
    return std::nullopt;
  }

  bool was_tried(const Settings& change) const {
    return std::any_of(history_.begin(), history_.end(), [&](const auto& tried) {
      return std::includes(tried.first.begin(), tried.first.end(), change.begin(), change.end());
    });
  }

  void attempt(const Candidate& candidate) {
    const double reserve = history_.empty() ? 0 : reserve_s();
    trials_.fit_window(best(), longer_queue(best().runs.back(), candidate.change), reserve);
    const Settings change = merged(candidate.change, candidate.along);
    Trial& trial = trials_.all.emplace_back(Trial{merged(best().settings, change), {change, candidate.reason}});
    untried_.erase(settings_text(candidate.change));
    const bool has_effect = trials_.measure(trial, best(), reserve) && took_effect(trial, candidate.change);
    if (has_effect && trials_.guard(trial, *reference_, reserve).passed) race(trial);
    const bool is_undecided = trial.verdict == Verdict::slower || trial.verdict == Verdict::not_confirmed;
    if (lab_.interrupted() && (trial.runs.empty() || is_undecided)) return trials_.all.pop_back();
    history_[candidate.change] = trial.verdict;
    options_.on_verdict(trial);
    if (trial.verdict != Verdict::accepted) return;
    const double slower_start_s = startup_s(trial.runs.front()) - quickest_startup_s(best());
    if (first_use(candidate.change) != FirstUse::quick) {
      first_use_s_[&trial] = slower_start_s;
    }
    best_ = &trial;
    if (random_shift(candidate.change) != RandomShift::none) reference_ = &trial;
  }

  // A trial in which all of a change stepped aside has only measured the best so far again.
  static bool took_effect(Trial& trial, const Settings& change) {
    const Measurement& run = trial.runs.back();
    const auto is_left_out = [&](const auto& entry) { return left_out(run, entry.first) != nullptr; };
    if (!std::all_of(change.begin(), change.end(), is_left_out)) return true;
    trial.verdict = Verdict::slower;
    trial.detail = "left out: " + left_out(run, change.begin()->first)->reason;
    return false;
  }

  // The best so far and the trial take turns until it is clear whether the trial is faster.
  void race(Trial& trial) {
    Gain gain = trials_.gain(best(), trial);
    const auto beyond_noise = [&] { return gain.factor >= kLeastGain && std::log(gain.factor) > 2 * gain.error; };
    bool was_cut = false;
    for (size_t turn = 0; turn < 2 * kMostRuns - 1 && gain.factor >= kLeastGain; ++turn) {
      if (beyond_noise() && (turn > 0 || gain.factor >= kClearGain)) break;
      Trial& next = turn % 2 == 0 ? best() : trial;
      was_cut = !lab_.has_time_for(next.runs.back().process_s + reserve_s());
      if (was_cut) break;
      if (!trials_.measure(next, best(), reserve_s()) && trial.verdict != Verdict::accepted) return;
      gain = trials_.gain(best(), trial);
    }
    if (beyond_noise()) return;
    if (was_cut) return leave_unconfirmed(trial);
    trial.verdict = Verdict::slower;
    if (gain.factor > 1 / kLeastGain) trial.detail = "no gain beyond the noise";
    const auto& warnings = trial.runs.back().warnings;
    if (warnings != best().runs.back().warnings && !warnings.empty()) trial.detail = warnings.back();
  }

  static void leave_unconfirmed(Trial& trial) {
    trial.verdict = Verdict::not_confirmed;
    trial.detail = "too little time was left to tell its gain from the noise; raise --budget";
  }

  // Fresh processes take turns, as those that chose the winner would flatter it. False if the winner has changed.
  bool confirm() {
    const size_t old_winners = best().runs.size(), old_baselines = baseline().runs.size();
    trials_.widen_window(best());
    bool was_cut = false;
    for (size_t turn = 0; turn < 2 * kMostPairs; ++turn) {
      Trial& next = turn % 2 == 0 ? best() : baseline();
      was_cut = !lab_.has_time_for(trials_.cost_s(next) + options_.reserve_s);
      if (was_cut) break;
      if (!trials_.repeat(next, "confirming ", options_.reserve_s)) {
        if (&next == best_ && best().verdict != Verdict::accepted) return retreat();
        was_cut = true;
        break;
      }
      if (turn % 2 == 0) continue;
      if (!trials_.guard(best(), baseline(), options_.reserve_s).passed) return retreat();
      if (is_settled(settle(old_baselines, old_winners), turn / 2 + 1)) break;
    }
    result_.confirmed = best().runs.size() > old_winners;
    result_.gain = settle(old_baselines, old_winners);
    if (!result_.confirmed || result_.gain.low() > kLeastSureGain) return true;
    for (Trial& trial : trials_.all) {
      if (trial.settings.empty() || trial.verdict != Verdict::accepted) continue;
      trial.verdict = Verdict::slower;
      trial.detail = "the gain did not hold up in fresh processes";
      if (was_cut && result_.gain.factor >= kLeastGain) leave_unconfirmed(trial);
    }
    best_ = &baseline();
    return false;
  }

  // The winner's gain by the runs after so many of each, or by all of them if there are none.
  Gain settle(size_t old_baselines, size_t old_winners) {
    const Times before = step_times(baseline(), old_baselines), after = step_times(best(), old_winners);
    baseline().step_s = typical(before);
    best().step_s = typical(after);
    return gain_between(before, after, repeats_of({&baseline(), best_}));
  }

  // The winner failed or diverged in the longer run. The one before it takes its place, and has to pass the same.
  bool retreat() {
    options_.on_verdict(best());
    for (Trial& trial : trials_.all) {
      if (trial.verdict == Verdict::accepted) best_ = &trial;
    }
    // What remains of it has passed only the shorter check, which was just shown not to be enough.
    const double pair_s = trials_.cost_s(best()) + trials_.cost_s(baseline());
    if (!lab_.has_time_for(pair_s + options_.reserve_s)) best_ = &baseline();
    return false;
  }

  Result result() {
    const bool changed = best_ != &baseline();
    if (!changed) result_ = {};
    result_.recipe.settings = best().settings;
    result_.baseline = longest_run(baseline());
    result_.tuned = longest_run(best());
    // Nothing was measured of a setting that stepped aside, and its printed code would not step aside.
    std::erase_if(result_.recipe.settings,
                  [&](const auto& entry) { return left_out(result_.tuned, entry.first) != nullptr; });
    if (const auto& loader = result_.tuned.facts.loader;
        loader && loader->workers > 0 && best().settings.contains("num_workers")) {
      result_.recipe.tested_loader = loader->kind;
    }
    result_.baseline_step_s = *baseline().step_s;
    result_.tuned_step_s = *best().step_s;
    result_.script_steps = trials_.script_steps();
    if (changed) {
      result_.guard = check_losses(result_.baseline.losses, result_.tuned.losses);
      result_.extra_startup_s = extra_startup_s();
    }
    write_notes();
    result_.trials.assign(trials_.all.begin(), trials_.all.end());
    return result_;
  }

  // Later runs find compiled code in the cache, so it is a setting's first run that shows its cost.
  double extra_startup_s() {
    double first_uses_s = 0;
    for (const auto& [trial, seconds] : first_use_s_) first_uses_s += trial->verdict == Verdict::accepted ? seconds : 0;
    return std::max(first_uses_s, quickest_startup_s(best()) - quickest_startup_s(baseline()));
  }

  void write_notes() {
    auto& notes = result_.notes;
    const Measurement& last = best().runs.back();
    const double waiting = last.summary.phases[Phase::data];
    if (last.facts.loader && !last.facts.loader->hazard.empty() && waiting >= 0.05) {
      notes.push_back(fmt::format("{} of the time goes to waiting for data, but the workers were left as they are: {}.",
                                  format_share(waiting), last.facts.loader->hazard));
    }
    if (result_.baseline.facts.training_ahead) {
      notes.emplace_back("The loop that was timed has no backward pass. If training comes much later, raise --budget.");
    }
    if (!mean_loss(result_.baseline.losses, 0, result_.baseline.losses.size())) {
      notes.emplace_back("The script showed no finite loss to check, so lower precision and compiling were not tried.");
    }
    notes.insert(notes.end(), last.warnings.begin(), last.warnings.end());
    if (lab_.interrupted() || untried_.empty()) return;
    notes.push_back(fmt::format("A larger --budget would also try: {}.", fmt::join(untried_, "; ")));
  }

  Lab& lab_;
  const SearchOptions& options_;
  Trials trials_;
  Trial* best_ = &trials_.all.front();
  Trial* reference_ = best_;  // the first trial with the best one's random stream: its losses are the closest match
  History history_;
  std::map<const Trial*, double> first_use_s_;
  std::set<std::string> untried_;
  Result result_;
};

}  // namespace

Result search(Lab& lab, const SearchOptions& options) { return Search(lab, options).run(); }

}  // namespace torchpulse::tune
