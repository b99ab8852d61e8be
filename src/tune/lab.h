// Starts the processes of a search, and keeps it to its budget.
#pragma once

#include "tune/result.h"

namespace torchpulse::tune {

// The part of the budget for which a run may go on to meet an evaluation, a rollout or the end of an epoch.
constexpr double kShareForAPause = 1.0 / 15;

class Lab {
 public:
  // `announce` is told what each process is for, before it starts.
  Lab(Runner runner, double budget_s, std::function<void(const std::string&)> announce)
      : runner_(std::move(runner)), announce_(std::move(announce)), budget_s_(budget_s) {}

  // The process is killed in time to leave `reserve_s` of the budget.
  Measurement run(const std::string& purpose, const Recipe& recipe, Plan plan, double reserve_s = 0);

  // As run(). If the script ends before the plan does and its last steps could not be timed, the process is repeated
  // to stop at the last one. Too few steps to time are a failure.
  Measurement run_to_a_stop(const std::string& purpose, const Recipe& recipe, Plan plan, double reserve_s = 0);

  // Whether the processes from now on pass over the loops that come before training.
  void await_training(bool awaits) { awaits_training_ = awaits; }

  // False, and the search counts as cut short, if there is no time for a process of this length.
  bool has_time_for(double seconds);

  double budget_s() const { return budget_s_; }
  double elapsed_s() const { return elapsed_s_; }
  double remaining_s() const { return budget_s_ - elapsed_s_; }
  // How long a timed stretch should be.
  double stretch_s() const;
  Stop stopped() const { return stopped_; }
  bool interrupted() const { return stopped_ == Stop::interrupted; }

 private:
  Runner runner_;
  std::function<void(const std::string&)> announce_;
  double budget_s_;
  double elapsed_s_ = 0;
  bool awaits_training_ = false;
  Stop stopped_ = Stop::none;
};

// Whether a run that the script ends is timed as well as one that the plan does.
bool can_time_to_its_end(const Measurement& run);

// The verdict on a process that was not measured.
Verdict verdict_of(const Measurement& run);

// The steps that a loader's workers have ready before the first is asked for. They must go by before timing starts.
int64_t prefetched_steps(const Measurement& run);

}  // namespace torchpulse::tune
