#pragma once

#include <deque>

#include "store/run.h"

namespace torchpulse {

// The mean of the latest finite losses: of 50, or of a tenth of those so far if that is fewer.
class LossSmoother {
 public:
  static constexpr size_t kWidest = 50, kLossesPerWidth = 10;

  // The smoothed loss after this one. A loss that is not finite is given back as it is, so that it is not hidden.
  double add(double loss);

 private:
  std::deque<double> window_;
  double sum_ = 0;
  size_t count_ = 0;
};

// Absent with too few losses to smooth.
std::optional<double> last_smoothed_loss(const Rank& rank);

}  // namespace torchpulse
