#include "tune/bout.h"

#include <algorithm>
#include <cmath>

#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

constexpr size_t kFirstPairs = 2, kSurePairs = 4, kMostDuelPairs = 12;
constexpr int64_t kSettlingSteps = 2;

// An interval that lies above it needs no second look. Two pairs can agree by luck, and lower precision has a price.
double plain_gain(const Settings& change) { return change.contains("precision") ? 2 : 1.1; }

}  // namespace

DuelOrder Bout::order(bool is_new) const {
  return {.best = best_,
          .candidate = trial_.settings,
          .is_new = is_new,
          .compares = trial_.agreement.empty() && risk(trial_.candidate.change) > 0,
          .settling_steps = kSettlingSteps,
          .steps = window_steps_,
          .pairs = static_cast<int64_t>(pairs() < kSurePairs ? kFirstPairs : kSurePairs)};
}

void Bout::add(const DuelReport& report) {
  best_times_.insert(best_times_.end(), report.best.begin(), report.best.end());
  candidate_times_.insert(candidate_times_.end(), report.candidate.begin(), report.candidate.end());
  if (pairs() > 0) trial_.duel = with_fixed_share(gain_in_pairs(best_times_, candidate_times_), pause_share_);
  if (!report.agreement.empty()) trial_.agreement = report.agreement;
  const Settings& change = trial_.candidate.change;
  const auto is_left_out = [&](const auto& entry) { return report.left_out.contains(entry.first); };
  if (const auto objection = check_agreement(report.agreement); objection || !report.finite) {
    trial_.verdict = Verdict::diverged;
    trial_.detail = report.finite ? *objection : "the loss is not finite";
  } else if (std::all_of(change.begin(), change.end(), is_left_out)) {
    trial_.verdict = Verdict::slower;
    trial_.detail = "left out: " + report.left_out.at(change.begin()->first);
  }
}

std::optional<Trial> Bout::decided() const {
  if (trial_.verdict != Verdict::accepted) return trial_;
  if (pairs() < kFirstPairs) return std::nullopt;
  const Gain& gain = *trial_.duel;
  const bool is_sure = pairs() >= kSurePairs;
  if (gain.factor >= kLeastGain && gain.low() > (is_sure ? kLeastSureGain : plain_gain(trial_.candidate.change)))
    return trial_;
  const bool is_hopeless = gain.high() < kLeastGain || (is_sure && gain.factor < kLeastSureGain);
  if (!is_hopeless && pairs() < kMostDuelPairs) return std::nullopt;
  Trial trial = trial_;
  trial.verdict = Verdict::slower;
  if (gain.high() > 1 && gain.factor > 1 / kClearGain) trial.detail = "no gain beyond the noise";
  return trial;
}

Trial Bout::undecided() const {
  Trial trial = trial_;
  trial.verdict = Verdict::not_confirmed;
  trial.detail = "too little time was left to tell its gain from the noise";
  return trial;
}

int64_t window_steps(double step_s, int64_t script_steps) {
  // A script's steps are soon used up, and then it must start again.
  constexpr double kWindowS = 0.05;
  const auto wanted = static_cast<int64_t>(std::ceil(kWindowS / step_s));
  return std::clamp<int64_t>(wanted, 2, std::max<int64_t>(10, script_steps / 100));
}

int64_t duel_steps(int64_t window_steps) {
  return kSettlingSteps + static_cast<int64_t>(kFirstPairs + 1) * (2 * window_steps + 1);
}

}  // namespace torchpulse::tune
