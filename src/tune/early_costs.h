// What a script pays only early on: for new shapes of input, and in its first epoch.
//
// It is taken out of each run's step times. If the script's length is known, it is spread over that. Otherwise the run
// is taken to be so long that it does not count.
#pragma once

#include "tune/lab.h"

namespace torchpulse::tune {

class EarlyCosts {
 public:
  // From the baseline, which `plan` has given. It may replace that by a run that goes on until the shapes repeat.
  void learn(Lab& lab, Measurement& baseline, Plan plan);
  void set_aside(Measurement& run);

  // Lets a run get past them, or to the script's end.
  void extend(Plan& plan, std::optional<int64_t> script_steps) const;
  // What they add to a mean step of the whole run.
  double step_s(const Measurement& run, std::optional<int64_t> script_steps) const;

  bool shapes_run_out() const { return shapes_run_out_; }

 private:
  int64_t least_steps_ = 0, most_shapes_ = 0, epoch_steps_ = 0;
  double baseline_s_ = 0, most_s_ = 0;
  double lighter_by_s_ = 0;  // a step of the baseline's first epoch
  bool shapes_run_out_ = false, has_dear_shapes_ = false, first_epoch_differs_ = false;
};

}  // namespace torchpulse::tune
