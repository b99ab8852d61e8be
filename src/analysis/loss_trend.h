// What the course of the loss says. `rank` is taken as one segment; see segments.h.
#pragma once

#include "store/run.h"

namespace torchpulse {

// From step `from` on, by a tenth or more, and by more than it varies from step to step.
bool loss_has_fallen(const Rank& rank, int64_t from = 0);

// The loss ends clearly above its best stretch, though not far enough to diverge. Never for a target that moves.
struct Setback {
  double best = 0, last = 0;  // medians of stretches
};
std::optional<Setback> setback_of(const Rank& rank);

struct Divergence {
  Point before;  // the last ordinary loss
  Point last;    // the last finite one
  bool is_explosive = false;
};

// If the last finite losses are far above the first.
std::optional<Divergence> divergence_of(const Rank& rank);

// The latest loss that is known is NaN or infinite.
bool ends_with_bad_loss(const Rank& rank);

}  // namespace torchpulse
