// Whether a model was seen to learn.
#pragma once

#include "store/run.h"

namespace torchpulse {

enum class Learning : uint8_t {
  unknown,  // nothing trains, or the evidence does not say
  learns,   // its weights change or its loss has clearly fallen, and the loss is finite and does not diverge
  fails,    // its weights stand still, or its loss diverges or is not finite
};

// `rank` is taken as one segment; see segments.h.
Learning learning_of(const Rank& rank);

}  // namespace torchpulse
