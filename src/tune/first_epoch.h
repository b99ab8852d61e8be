// A first epoch can be unlike the later ones: it fills a cache, or a part of the model is still frozen.
#pragma once

#include "tune/measurement.h"

namespace torchpulse::tune {

// python/torchpulse/_trial/observer.py has it too.
constexpr int64_t kStepsOfASecondEpoch = 20;

// Its mean step over a later one, if the run has timed enough of both.
std::optional<double> first_epoch_ratio(const Measurement& run);

// Moves the difference from the run's step times to Measurement::first_epoch.
void set_first_epoch_aside(Measurement& run);

}  // namespace torchpulse::tune
