#include "analysis/learning.h"

#include <algorithm>

#include "analysis/learning_looks.h"
#include "analysis/loss_trend.h"

namespace torchpulse {

Learning learning_of(const Rank& rank) {
  const std::vector<LearningLook> looks = learning_looks(rank);
  if (ends_with_bad_loss(rank) || divergence_of(rank) || standstill_of(rank, looks)) return Learning::fails;
  const auto moved = [](const LearningLook& look) {
    return look.weights_moved() == true || look.weights_moved_before();
  };
  return std::any_of(looks.begin(), looks.end(), moved) || loss_has_fallen(rank) ? Learning::learns : Learning::unknown;
}

}  // namespace torchpulse
