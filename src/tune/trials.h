// Measures trials in fresh processes, so that their times stand for the whole loop and can be compared.
#pragma once

#include <deque>

#include "tune/early_costs.h"
#include "tune/lab.h"
#include "tune/pauses.h"

namespace torchpulse::tune {

// `reserve_s` is always the part of the budget that a call must leave.
class Trials {
 public:
  explicit Trials(Lab& lab) : all(1), lab_(lab) {}

  // The first run of all.front(). Throws BaselineError.
  void measure_baseline();
  // Whether the script has steps enough to leave out so many batches that workers have ready.
  bool outlasts(int64_t prefetched) const;

  // One more run, which is stopped if it takes far longer than `rival`'s. If that fails, so does the trial.
  bool measure(Trial& trial, const Trial& rival, double reserve_s);
  // One more run, of at least `steps` if those fit. It fails a trial only if the script does.
  bool repeat(Trial& trial, const std::string& purpose, double reserve_s, int64_t steps = 0);
  double cost_s(const Trial& trial, int64_t steps = 0) const;

  // Checks the trial's outputs and gradients, and its losses against the reference's. It may run the reference again to
  // learn what chance does to those.
  GuardResult guard(Trial& trial, Trial& reference, double reserve_s);

  // By the trial's runs and the rival's that lie around them.
  Gain gain(const Trial& rival, const Trial& trial) const;
  // By the runs that had no part in choosing the trial, or by all of them if there are none. It sets both step times.
  Gain fair_gain(Trial& rival, Trial& trial) const;

  // How many of its runs can confirm a gain: those that had no part in choosing, and found the caches warm.
  size_t fresh_runs(const Trial& trial) const;

  // If a run has seen the script's end.
  std::optional<int64_t> script_steps() const { return script_steps_; }
  int64_t most_steps_seen() const { return most_steps_; }
  const std::optional<Pause>& pause() const { return pause_; }
  const EarlyCosts& early_costs() const { return early_costs_; }

  std::deque<Trial> all;

 private:
  Plan plan_for(const Settings& settings, const Measurement& like, int64_t steps = 0) const;
  void keep(Trial& trial, Measurement run);
  std::vector<Losses> chance_for(const Trial& trial, const Trial& reference) const;
  Times step_times(const Trial& trial, size_t skipped = 0) const;
  Gain gain_from(const Times& before, const Times& after, const Trial& rival, const Trial& trial) const;

  Lab& lab_;
  std::optional<int64_t> script_steps_;
  int64_t most_steps_ = 0;
  bool stops_at_the_end_ = false;       // of the script's steps
  bool has_no_later_training_ = false;  // whatever its code mentions, since it has been seen to end
  std::optional<Pause> pause_;
  EarlyCosts early_costs_;
  std::map<std::pair<const Trial*, std::string>, Losses> reseeded_;  // by Plan::reseed
};

const Measurement& longest_run(const Trial& trial);

inline bool is_nearly_all(int64_t steps, int64_t all) { return 10 * steps >= 9 * all; }

// The batches that workers have ready with these settings, in a script that `run` has shown.
int64_t prefetched_steps(const Measurement& run, const Settings& settings);

}  // namespace torchpulse::tune
