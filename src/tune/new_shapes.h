// What a script pays once for each shape of input: cuDNN's search, a graph of MPS, a compiler's second try.
//
// That can be nearly all of a trial's first seconds, and next to nothing of a long run.
#pragma once

#include "tune/measurement.h"

namespace torchpulse::tune {

// The seconds that all of the script's shapes seem to cost, if new ones still held up the run and some had come again.
std::optional<double> cost_of_all_shapes_s(const Measurement& run);

// Moves the cost from the run's step times to Measurement::new_shapes, if later steps of the same shapes prove it.
void set_new_shapes_aside(Measurement& run);

// How many timed steps it took until `count` of them had had a known shape, or else all of them.
int64_t steps_until_known_shapes(const Measurement& run, int64_t count);

}  // namespace torchpulse::tune
