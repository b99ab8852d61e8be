#include "analysis/smoothed_loss.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace torchpulse {

double LossSmoother::add(double loss) {
  if (!std::isfinite(loss)) return loss;
  window_.push_back(loss);
  sum_ += loss;
  ++count_;
  if (window_.size() > std::clamp<size_t>(count_ / kLossesPerWidth, 1, kWidest)) {
    const double oldest = window_.front();
    window_.pop_front();
    sum_ -= oldest;
    // A huge loss has rounded the others out of the sum.
    if (!std::isfinite(sum_) || std::abs(oldest) > std::abs(sum_))
      sum_ = std::accumulate(window_.begin(), window_.end(), 0.0);
  }
  return sum_ / static_cast<double>(window_.size());
}

std::optional<double> last_smoothed_loss(const Rank& rank) {
  // With so many, the window is as wide as after all that came before.
  constexpr size_t kEnough = 2 * LossSmoother::kWidest * LossSmoother::kLossesPerWidth;
  std::vector<double> latest;
  for (auto step = rank.steps.rbegin(); step != rank.steps.rend() && latest.size() < kEnough; ++step) {
    if (step->has_loss) latest.push_back(step->loss);
  }
  if (latest.size() < 2 * LossSmoother::kLossesPerWidth) return std::nullopt;
  LossSmoother smoother;
  double smoothed = 0;
  for (auto loss = latest.rbegin(); loss != latest.rend(); ++loss) smoothed = smoother.add(*loss);
  return smoothed;
}

}  // namespace torchpulse
