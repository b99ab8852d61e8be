#include "tune/standings.h"

#include <algorithm>

#include "tune/setting_specs.h"

namespace torchpulse::tune {

Trial& Standings::latest_accepted(bool with_runs) {
  const auto found = std::find_if(trials.all.rbegin(), trials.all.rend(), [&](const Trial& trial) {
    return trial.judged_at_s && trial.verdict == Verdict::accepted && !(with_runs && trial.runs.empty());
  });
  return found == trials.all.rend() ? baseline() : *found;
}

Trial& Standings::reference() {
  Trial* reference = &baseline();
  bool has_shifted = false;
  for (Trial& trial : trials.all) {
    if (trial.verdict != Verdict::accepted || !trial.judged_at_s) continue;
    has_shifted |= random_shift(trial.candidate.change) != RandomShift::none;
    if (!has_shifted || trial.checked_steps == 0) continue;
    reference = &trial;
    has_shifted = false;
  }
  return *reference;
}

Measurement Standings::account() {
  Measurement run = proven().runs.back();
  const double gain = *proven().step_s / *best().step_s;
  run.timed_s /= gain;
  if (run.summary.gpu_busy) run.summary.gpu_busy = std::min(*run.summary.gpu_busy * gain, 1.0);
  // No switch makes data come sooner.
  double& waiting = run.summary.phases[Phase::data];
  waiting = std::max(waiting, std::min(waiting * gain, 0.75));
  return run;
}

History Standings::history() const {
  // What gained nothing may do so once other gains have moved the bottleneck, and a duel is cheap.
  constexpr double kGainForASecondTry = 1.25, kHopeless = 0.6;
  History history;
  double gain_since = 1;
  for (auto trial = trials.all.rbegin(); trial != trials.all.rend(); ++trial) {
    const bool was_duel = trial->duel && trial->runs.empty();
    if (trial->verdict == Verdict::accepted && trial->step_s)
      gain_since *= trial->duel ? trial->duel->factor : *trials.all[trial->rival].step_s / *trial->step_s;
    if (was_duel && trial->verdict == Verdict::slower && trial->duel->factor > kHopeless &&
        gain_since >= kGainForASecondTry)
      continue;
    if (!trial->candidate.change.empty()) history.emplace(trial->candidate.change, trial->verdict);
  }
  return history;
}

Trial Standings::on_top_of_the_best(const Candidate& candidate) {
  const Trial& rival = best();
  const auto position = std::find_if(trials.all.begin(), trials.all.end(), [&](auto& one) { return &one == &rival; });
  Trial trial{.candidate = candidate, .rival = static_cast<size_t>(position - trials.all.begin())};
  trial.settings = merged(merged(rival.settings, candidate.change), candidate.along);
  return trial;
}

void Standings::announce(Trial& trial, double process_s) {
  if (!trial.judged_at_s) trial.judged_at_s = lab_.elapsed_s() + process_s;
  settle_step_times();
  options_.on_verdict(trial);
}

void Standings::blame(Trial& failed) {
  const Verdict verdict = std::exchange(failed.verdict, Verdict::accepted);
  const std::string detail = std::exchange(failed.detail, "");
  // What has passed in a process of its own is suspected only if the whole has too, and now fails a longer check.
  const bool suspects_all = failed.runs.size() > 1;
  Trial* culprit = &failed;
  for (Trial* trial = &trials.all[failed.rival]; trial != &baseline(); trial = &trials.all[trial->rival]) {
    if (!suspects_all && !trial->runs.empty()) break;
    if (risk(trial->candidate.change) > risk(culprit->candidate.change)) culprit = trial;
  }
  culprit->verdict = verdict;
  culprit->detail = detail;
  Settings settings;
  for (Trial& trial : trials.all) {
    if (trial.verdict != Verdict::accepted) continue;
    settings = merged(merged(settings, trial.candidate.change), trial.candidate.along);
    if (trial.settings == settings) continue;
    trial.settings = settings;
    trial.runs.clear();
    trial.agreement.clear();
    trial.checked_steps = 0;
    trial.spent_runs = 0;
    while (trials.all[trial.rival].verdict != Verdict::accepted) trial.rival = trials.all[trial.rival].rival;
  }
  announce(*culprit);
}

void Standings::reject_since(const Trial& kept, Verdict verdict, const std::string& detail) {
  for (auto trial = trials.all.rbegin(); &*trial != &kept; ++trial) {
    if (trial->verdict != Verdict::accepted) continue;
    trial->verdict = verdict;
    trial->detail = detail;
  }
}

void Standings::settle_step_times() {
  for (Trial& trial : trials.all) {
    if (trial.duel && trial.runs.empty()) trial.step_s = *trials.all[trial.rival].step_s / trial.duel->factor;
  }
}

}  // namespace torchpulse::tune
