#include "tune/confirmation.h"

namespace torchpulse::tune {
namespace {

constexpr double kPreciseEnough = 1.08;

// A small gain gets a pair more, as stopping at the first good look would let noise through.
bool is_settled(const Gain& gain, size_t pairs) {
  if (pairs < kLeastConfirmingPairs) return false;
  if (gain.factor < kLeastGain) return true;
  const bool precise = gain.high() < kPreciseEnough * gain.factor;
  return precise && gain.low() > kLeastGain && (pairs > kLeastConfirmingPairs || gain.factor >= kClearGain);
}

enum class Turns : uint8_t { done, cut, disproved };

Turns take_turns(Lab& lab, Standings& standings, Trial& winner, double reserve_s) {
  Trials& trials = standings.trials;
  Trial& baseline = standings.baseline();
  while (true) {
    const size_t pairs = confirming_pairs(standings, winner);
    if (pairs >= kMostConfirmingPairs || (pairs > 0 && is_settled(trials.fair_gain(baseline, winner), pairs)))
      return Turns::done;
    const bool is_winners_turn =
        trials.fresh_runs(winner) == 0 || trials.fresh_runs(winner) < trials.fresh_runs(baseline);
    Trial &next = is_winners_turn ? winner : baseline, &other = is_winners_turn ? baseline : winner;
    const int64_t steps = longest_run(other).steps;
    if (!lab.has_time_for(trials.cost_s(next.runs.empty() ? standings.proven() : next, steps) + reserve_s))
      return Turns::cut;
    const bool ran = next.runs.empty() ? trials.measure(next, standings.proven(), reserve_s)
                                       : trials.repeat(next, "confirming ", reserve_s, steps);
    if (winner.verdict == Verdict::not_confirmed) winner.verdict = Verdict::accepted;
    if (!ran) return winner.verdict == Verdict::accepted ? Turns::cut : Turns::disproved;
    if (!trials.guard(winner, baseline, reserve_s).passed) return Turns::disproved;
  }
}

// Of the duels since the last process of a trial's own, on top of what that showed.
Gain gain_by_duels(Standings& standings) {
  Trial &proven = standings.proven(), &baseline = standings.baseline();
  std::optional<Gain> gain;
  if (&proven != &baseline) gain = standings.trials.fair_gain(baseline, proven);
  for (const Trial* trial = &standings.best(); trial != &proven; trial = &standings.trials.all[trial->rival]) {
    if (trial->duel) gain = gain ? both(*gain, *trial->duel) : *trial->duel;
  }
  return gain.value_or(Gain());
}

// The latest trial under the winner that has shown a clear gain in a process of its own, or else the baseline.
const Trial& clear_gain_before(Standings& standings, const Trial& winner) {
  const Trial& baseline = standings.baseline();
  const Trial* trial = &standings.trials.all[winner.rival];
  while (trial != &baseline && (trial->runs.empty() || standings.trials.gain(baseline, *trial).factor < kClearGain))
    trial = &standings.trials.all[trial->rival];
  return *trial;
}

}  // namespace

size_t confirming_pairs(Standings& standings, const Trial& winner) {
  return std::min(standings.trials.fresh_runs(standings.baseline()), standings.trials.fresh_runs(winner));
}

Confirmation confirm(Lab& lab, Standings& standings, double reserve_s) {
  bool has_retreated = false;
  while (&standings.best() != &standings.baseline()) {
    Trial& winner = standings.best();
    const size_t old_runs = winner.runs.size();
    const Turns turns = take_turns(lab, standings, winner, reserve_s);
    if (turns == Turns::disproved) {
      standings.blame(winner);
      has_retreated = true;
      continue;
    }
    winner.detail.clear();
    // What is confirmed is worth more than a further gain that only a duel has shown.
    if (winner.runs.empty() && &standings.proven() != &standings.baseline() &&
        standings.trials.fresh_runs(standings.proven()) > 0) {
      winner.verdict = Verdict::not_confirmed;
      winner.detail = "no time was left to confirm it";
      continue;
    }
    const Gain gain =
        winner.runs.empty() ? gain_by_duels(standings) : standings.trials.fair_gain(standings.baseline(), winner);
    // After a retreat, what remains has passed only a check that was just shown not to be enough.
    const bool is_unchecked = has_retreated && winner.runs.size() == old_runs;
    const bool is_doubtful = winner.runs.empty() && gain.factor < kClearGain;
    if (gain.low() > kLeastSureGain && !is_unchecked && !is_doubtful)
      return {gain, standings.trials.fresh_runs(winner) > 0};
    const Trial& kept = is_unchecked ? standings.baseline() : clear_gain_before(standings, winner);
    if (turns == Turns::cut && gain.factor >= kLeastGain) {
      standings.reject_since(kept, Verdict::not_confirmed, "too little time was left to tell its gain from the noise");
    } else {
      standings.reject_since(kept, Verdict::slower, "the gain did not hold up in fresh processes");
    }
  }
  return {};
}

}  // namespace torchpulse::tune
