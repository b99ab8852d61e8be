#include "analysis/learning.h"

#include <algorithm>
#include <cmath>

#include "store/notes.h"

namespace torchpulse {

Learning learning_of(const Rank& rank) {
  const auto last =
      std::find_if(rank.steps.rbegin(), rank.steps.rend(), [](const Step& step) { return step.has_loss; });
  if (last != rank.steps.rend() && !std::isfinite(last->loss)) return Learning::fails;
  const auto look = last_note<UpdateLookNote>(rank);
  return look && look->changed.is_true() ? Learning::learns : Learning::unknown;
}

}  // namespace torchpulse
