// What a loop does only now and then: a rollout, an evaluation, a checkpoint, the turn of an epoch.
//
// A trial of a second meets one or none, by chance. So it is taken out of the trial's time, and spread over the steps
// from one to the next.
#pragma once

#include "tune/measurement.h"

namespace torchpulse::tune {

struct Pause {
  int64_t step = 0;    // the first one came in this step
  double period = 0;   // in steps
  double seconds = 0;  // of each
  int64_t count = 0;

  double per_step_s() const { return seconds / period; }
};

// A step that takes so long holds one.
double least_pause_s(double usual_step_s);

// Nothing if the timed steps had none, or so many that their mean is right as it is.
std::optional<Pause> pause_in(const Measurement& run);

// A mean step of the whole loop, without the early costs. A run that stopped before the `known` pause is taken to have
// it too.
double whole_step_s(const Measurement& run, const std::optional<Pause>& known);
// A mean step without the run's pauses and early costs.
double usual_step_s(const Measurement& run);

// Whether one of these runs of the same thing went through the step without a pause, so that it was the machine's.
bool is_hiccup(const Pause& pause, const std::vector<Measurement>& runs);

}  // namespace torchpulse::tune
