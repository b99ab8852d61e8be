// A run's named values, in the order in which the summary and the page show them.
#pragma once

#include <span>

#include "store/run.h"

namespace torchpulse {

struct ShownScalar {
  std::string label;              // may be the user's text
  std::span<const Point> points;  // never empty
  bool of_optimizer = false;      // the learning rate or the gradient norm, which need not have been logged
  bool goes_with_loss = false;    // one of those, or another loss
  std::string age;                // "at step 3", if the last value is not a recent one; otherwise empty
};

// Those of the optimizer, then the other losses, then the rest by name.
std::vector<ShownScalar> shown_scalars(const Rank& rank);

}  // namespace torchpulse
