#include "tune/search.h"

#include <algorithm>
#include <cmath>

#include "tune/bout.h"
#include "tune/confirmation.h"
#include "tune/remarks.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

constexpr size_t kMostRuns = 3;
constexpr double kLargeGain = 1.15;

double startup_s(const Measurement& run) {
  return run.warm_at_s - static_cast<double>(run.warmup_steps) * run.step_s();
}

double quickest_startup_s(const Trial& trial) {
  double quickest = kUnlimited;
  for (const Measurement& run : trial.runs) quickest = std::min(quickest, startup_s(run));
  return quickest;
}

// Null unless the setting was never in force in `run`.
const SettingStatus* left_out(const Measurement& run, const std::string& name) {
  const auto found = std::find_if(run.statuses.begin(), run.statuses.end(), [&](const SettingStatus& status) {
    return status.name == name && status.state == SettingState::left_out;
  });
  return found == run.statuses.end() ? nullptr : &*found;
}

bool was_tried(const History& history, const Settings& change) {
  return std::any_of(history.begin(), history.end(), [&](const auto& tried) {
    return std::includes(tried.first.begin(), tried.first.end(), change.begin(), change.end());
  });
}

class Search {
 public:
  Search(Lab& lab, const SearchOptions& options) : lab_(lab), options_(options), standings_(lab, options) {}

  Result run() {
    trials_.measure_baseline();
    standings_.announce(standings_.baseline());
    while (!lab_.interrupted()) {
      const auto next = bout_ ? std::nullopt : next_move(std::nullopt);
      if (bout_ || (next && next->is_duel)) {
        if (!bout_) begin_bout(next->candidate);
        duel();
      } else if (best().runs.empty()) {
        if (!prove()) break;
      } else if (next) {
        attempt(next->candidate);
      } else {
        break;
      }
    }
    return result(confirm(lab_, standings_, options_.reserve_s));
  }

 private:
  struct Move {
    Candidate candidate;
    bool is_duel = false;
    double cost_s = 0;
    double worth = 0;  // the gain for each second
  };

  Trial& best() { return standings_.best(); }
  bool is_first_candidate() const { return trials_.all.size() == 1; }

  // To confirm the best: two pairs of processes if the budget is ample, and at least one of the winner.
  double reserve_s() {
    const double winner_s = trials_.cost_s(standings_.proven());
    const double pair_s = winner_s + trials_.cost_s(standings_.baseline());
    return options_.reserve_s + std::clamp(0.2 * lab_.budget_s(), 1.3 * winner_s, kLeastConfirmingPairs * pair_s);
  }
  // The first candidate is tried even if no time is left to confirm it. For a large gain that needs a process of its
  // own, and so has one to show, one more will do.
  double reserve_for_s(const Candidate& candidate, bool is_duel) {
    if (is_first_candidate()) return 0;
    return is_duel || candidate.gain < kLargeGain ? reserve_s() : options_.reserve_s + start_s() + lab_.stretch_s();
  }

  // Compiled code starts too slowly to run again in what is kept for a large gain. So if the best so far needs no
  // confirming, a compiler that takes longer than was guessed may have that time too.
  double reserve_while_trying_s(const Candidate& candidate) {
    const double reserve = reserve_for_s(candidate, false);
    const bool is_confirmed = &best() == &standings_.baseline() || trials_.fresh_runs(best()) > 0;
    const bool is_final = is_confirmed && first_use(candidate.change) == FirstUse::compiles;
    return is_final && candidate.gain >= kLargeGain ? std::min(reserve, options_.reserve_s) : reserve;
  }

  // Up to the first timed step.
  double start_s() {
    const Measurement& run = standings_.proven().runs.back();
    return run.process_s - run.timed_s;
  }

  Move move_for(const Candidate& candidate, const Measurement& account, bool is_running) {
    const int64_t steps = duel_steps(window_steps(account.step_s(), trials_.most_steps_seen()));
    const double duel_s = 0.2 + static_cast<double>(steps) * account.step_s(), process_s = start_s() + account.timed_s;
    const Settings settings = merged(best().settings, candidate.change);
    Move move{candidate, can_duel_ && !candidate.needs_start && !needs_start_.contains(candidate.change)};
    move.is_duel &= is_switchable(candidate.change) && first_use(settings) != FirstUse::compiles &&
                    duel_s < process_s && 2 * steps <= trials_.script_steps().value_or(INT64_MAX);
    move.cost_s = move.is_duel ? duel_s + (is_running ? 0 : start_s())
                               : process_s + first_use_s(settings, candidate.change, account.facts.operators);
    // Several duels share a start.
    move.worth = std::log(candidate.gain) / (move.is_duel ? duel_s + (is_running ? 0 : start_s() / 3) : move.cost_s);
    return move;
  }

  // The most gain for each second that is still to be had. In a process of the age `running_s`, only a duel.
  std::optional<Move> next_move(std::optional<double> running_s) {
    const Measurement account = standings_.account();
    const History history = standings_.history();
    std::vector<Move> moves;
    for (Candidate candidate : candidates(account, best().settings, history)) {
      const auto is_skipped = [&](const auto& entry) { return options_.skipped.contains(entry.first); };
      std::erase_if(candidate.change, is_skipped);
      std::erase_if(candidate.along, is_skipped);
      if (merged(best().settings, candidate.change) == best().settings || was_tried(history, candidate.change))
        continue;
      const int64_t queue = prefetched_steps(account, candidate.change);
      if (prefetched_steps(account) > 0 && queue > prefetched_steps(account) && !trials_.outlasts(queue)) continue;
      moves.push_back(move_for(candidate, account, running_s.has_value()));
    }
    std::stable_sort(moves.begin(), moves.end(), [](const Move& a, const Move& b) { return a.worth > b.worth; });
    const double proof_s = best().runs.empty() ? start_s() + account.timed_s : 0;
    const auto needed_s = [&](const Move& move) {
      return running_s.value_or(0) + move.cost_s + (move.is_duel ? 0 : proof_s) +
             reserve_for_s(move.candidate, move.is_duel);
    };
    double gain_of_duels = 1;
    for (const Move& move : moves) gain_of_duels *= move.is_duel ? move.candidate.gain : 1;
    // Another process for duels must not use up the time of a larger gain, whose cost is only a guess.
    const bool duels_must_wait = std::any_of(moves.begin(), moves.end(), [&](const Move& move) {
      const double spare_s = lab_.remaining_s() - needed_s(move);
      return !move.is_duel && move.candidate.gain > gain_of_duels && spare_s >= 0 &&
             spare_s < 2 * start_s() + 0.3 * move.cost_s;
    });
    for (const Move& move : moves) {
      // A process is started only for a gain that could be kept.
      const double gain = !move.is_duel ? move.candidate.gain : duels_must_wait ? 1 : gain_of_duels;
      if (running_s ? !move.is_duel : gain < kLeastGain) continue;
      if (lab_.has_time_for(needed_s(move))) return move;
      untried_[settings_text(move.candidate.change)] = move.cost_s;
    }
    return std::nullopt;
  }

  void begin_bout(const Candidate& candidate) {
    const auto& pause = trials_.pause();
    const double pause_share = pause ? std::min(pause->per_step_s() / *best().step_s, 0.99) : 0;
    const int64_t steps = window_steps(*best().step_s * (1 - pause_share), trials_.most_steps_seen());
    bout_.emplace(standings_.on_top_of_the_best(candidate), best().settings, steps, pause_share);
    untried_.erase(settings_text(candidate.change));
  }

  void end_bout(Trial trial, double process_s) {
    bout_.reset();
    standings_.announce(trials_.all.emplace_back(std::move(trial)), process_s);
  }

  // One process, for as many duels as the script has steps for.
  void duel() {
    bool has_advanced = false;
    const double reserve = reserve_for_s(bout_->undecided().candidate, true);
    const auto next = [&](const DuelReport& report, double process_s) -> std::optional<DuelOrder> {
      if (!bout_) return std::nullopt;
      bout_->add(report);
      const auto decided = bout_->decided();
      has_advanced |= decided || !report.best.empty();
      if (!decided) return bout_->order(false);
      end_bout(*decided, process_s);
      // Weights that are not finite would spoil the next comparison.
      const auto move = report.finite && !report.is_cut ? next_move(process_s) : std::nullopt;
      if (!move) return std::nullopt;
      begin_bout(move->candidate);
      return bout_->order(true);
    };
    const Backend backend = standings_.account().facts.backend();
    const Plan plan{.warmup_steps = 3, .duelling = Duelling{switchable_settings(backend), bout_->order(true), next}};
    const Measurement run = lab_.run("switching settings in one process", {.settings = best().settings}, plan, reserve);
    if (!bout_) return;
    const Trial unfinished = bout_->undecided();
    if (run.ok() && has_advanced) {
      // If something else is worth more than another start, the duel begins anew when its turn comes.
      const auto move = next_move(std::nullopt);
      if (move && move->is_duel) return;
      if (!move && bout_->pairs() > 0 && lab_.stopped() == Stop::budget) return end_bout(unfinished, 0);
    } else if (run.outcome == Outcome::timed_out) {
      return end_bout(unfinished, 0);
    } else {
      // Only a process of its own can tell whether the candidate or the switching is at fault.
      can_duel_ = has_advanced;
      needs_start_.insert(unfinished.candidate.change);
    }
    bout_.reset();
  }

  // What duels have chosen gets a process of its own, for its losses and its account. False if there is no time.
  bool prove() {
    Trial& trial = best();
    Trial& rival = standings_.proven();
    if (!lab_.has_time_for(start_s() + options_.reserve_s)) return false;
    const bool ran = trials_.measure(trial, rival, options_.reserve_s);
    if (trial.verdict == Verdict::not_confirmed || lab_.interrupted()) {
      trial.verdict = Verdict::accepted;
      return false;
    }
    if (!ran || !trials_.guard(trial, standings_.reference(), options_.reserve_s).passed) {
      standings_.blame(trial);
    } else if (&rival != &standings_.baseline() && trials_.gain(rival, trial).high() < 1) {
      standings_.reject_since(rival, Verdict::slower, "the gain did not hold up in a fresh process");
    }
    return true;
  }

  void attempt(const Candidate& candidate) {
    const double reserve = reserve_while_trying_s(candidate);
    Trial &rival = best(), &reference = standings_.reference();
    Trial& trial = trials_.all.emplace_back(standings_.on_top_of_the_best(candidate));
    untried_.erase(settings_text(candidate.change));
    const double began_s = lab_.elapsed_s();
    const bool has_effect = trials_.measure(trial, rival, reserve) && took_effect(trial);
    if (has_effect && trials_.guard(trial, reference, reserve).passed) race(trial, rival);
    const bool is_undecided = trial.verdict == Verdict::slower || trial.verdict == Verdict::not_confirmed;
    if (lab_.interrupted() && (trial.runs.empty() || is_undecided)) return trials_.all.pop_back();
    if (trial.verdict == Verdict::not_confirmed && trial.runs.empty())
      untried_[settings_text(candidate.change)] = 2 * (lab_.elapsed_s() - began_s);
    trial.spent_runs = trial.runs.size();
    if (trial.verdict == Verdict::accepted && first_use(candidate.change) != FirstUse::quick)
      first_use_s_[&trial] = startup_s(trial.runs.front()) - quickest_startup_s(rival);
    standings_.announce(trial);
  }

  // A trial in which all of a change stepped aside has only measured the best so far again.
  static bool took_effect(Trial& trial) {
    const Measurement& run = trial.runs.back();
    const Settings& change = trial.candidate.change;
    const auto is_left_out = [&](const auto& entry) { return left_out(run, entry.first) != nullptr; };
    if (!std::all_of(change.begin(), change.end(), is_left_out)) return true;
    trial.verdict = Verdict::slower;
    trial.detail = "left out: " + left_out(run, change.begin()->first)->reason;
    trial.runs.clear();
    trial.step_s.reset();
    return false;
  }

  // The best so far and the trial take turns in fresh processes until it is clear whether the trial is faster.
  void race(Trial& trial, Trial& rival) {
    Gain gain = trials_.gain(rival, trial);
    const auto beyond_noise = [&] { return gain.factor >= kLeastGain && std::log(gain.factor) > 2 * gain.error; };
    bool was_cut = false;
    for (size_t turn = 0; turn < 2 * kMostRuns - 1 && gain.factor >= kLeastGain; ++turn) {
      if (beyond_noise() && (turn > 0 || gain.factor >= kClearGain)) break;
      Trial& next = turn % 2 == 0 ? rival : trial;
      was_cut = !lab_.has_time_for(trials_.cost_s(next) + reserve_s());
      if (was_cut) break;
      if (!trials_.repeat(next, "", reserve_s()) && trial.verdict != Verdict::accepted) return;
      gain = trials_.gain(rival, trial);
    }
    if (beyond_noise()) {
      // A rival that lost narrowly may have been unlucky, which would flatter the winner.
      if (gain.factor < kClearGain) rival.spent_runs = rival.runs.size();
      return;
    }
    trial.verdict = was_cut ? Verdict::not_confirmed : Verdict::slower;
    if (was_cut) trial.detail = "too little time was left to tell its gain from the noise";
    if (was_cut) return;
    if (gain.factor > 1 / kLeastGain) trial.detail = "no gain beyond the noise";
    const auto& warnings = trial.runs.back().warnings;
    if (warnings != rival.runs.back().warnings && !warnings.empty()) trial.detail = warnings.back();
  }

  Result result(const Confirmation& confirmation) {
    Trial &baseline = standings_.baseline(), &proven = standings_.proven();
    Result result{
        .recipe = {.settings = best().settings}, .gain = confirmation.gain, .confirmed = confirmation.is_fresh};
    result.baseline = longest_run(baseline);
    result.tuned = longest_run(proven);
    // Nothing was measured of a setting that stepped aside, and its printed code would not step aside.
    std::erase_if(result.recipe.settings,
                  [&](const auto& entry) { return left_out(result.tuned, entry.first) != nullptr; });
    if (const auto& loader = result.tuned.facts.loader;
        loader && loader->workers > 0 && best().settings.contains("num_workers")) {
      result.recipe.tested_loader = loader->kind;
    }
    standings_.settle_step_times();
    result.baseline_step_s = *baseline.step_s;
    result.tuned_step_s = result.baseline_step_s / result.gain.factor;
    result.pause_step_s = trials_.pause() ? trials_.pause()->per_step_s() : 0;
    result.script_steps = trials_.script_steps();
    if (&best() != &baseline && &best() == &proven) {
      result.guard = check_losses(result.baseline.losses, result.tuned.losses);
      result.agreement = best().agreement;
      result.extra_startup_s = extra_startup_s();
    }
    result.notes = remarks(lab_, standings_, result, untried_);
    result.trials.assign(trials_.all.begin(), trials_.all.end());
    return result;
  }

  // Later runs find compiled code in the cache, so it is a setting's first run that shows its cost.
  double extra_startup_s() {
    double first_uses_s = 0;
    for (const auto& [trial, seconds] : first_use_s_) first_uses_s += trial->verdict == Verdict::accepted ? seconds : 0;
    return std::max(first_uses_s, quickest_startup_s(best()) - quickest_startup_s(standings_.baseline()));
  }

  Lab& lab_;
  const SearchOptions& options_;
  Standings standings_;
  Trials& trials_ = standings_.trials;
  std::optional<Bout> bout_;
  bool can_duel_ = true;
  std::set<Settings> needs_start_;
  std::map<const Trial*, double> first_use_s_;
  std::map<std::string, double> untried_;  // with the seconds that each would take
};

}  // namespace

Result search(Lab& lab, const SearchOptions& options) { return Search(lab, options).run(); }

}  // namespace torchpulse::tune
