// A first epoch can be unlike the later ones: it fills a cache, or a part of the model is still frozen.
#pragma once

#include "tune/measurement.h"

namespace torchpulse::tune {

// The first that are timed, and the same ones of the second epoch. python/torchpulse/_trial/observer.py has it too.
constexpr int64_t kComparedSteps = 20;

// Whether most of those steps differ clearly.
bool has_unlike_epochs(const Measurement& run);

// Moves the difference from the run's step times to Measurement::first_epoch, if it has timed enough of both.
void set_first_epoch_aside(Measurement& run);

}  // namespace torchpulse::tune
