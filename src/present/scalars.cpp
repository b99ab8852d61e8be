#include "present/scalars.h"

#include <algorithm>

#include "base/text.h"
#include "base/units.h"

namespace torchpulse {

std::vector<ShownScalar> shown_scalars(const Rank& rank) {
  const std::map<std::string, std::string> optimizers = {{"learning_rate", "Learning rate"},
                                                         {"gradient_norm", "Gradient norm"}};
  std::vector<ShownScalar> shown;
  for (const auto& [name, points] : rank.scalars) {
    if (points.empty()) continue;
    if (optimizers.contains(name)) {
      shown.insert(shown.begin(), {optimizers.at(name), points, true, true});
    } else {
      shown.push_back({name, points, false, lower_case(name).find("loss") != std::string::npos});
    }
  }
  constexpr int64_t kFewSteps = 10;
  for (ShownScalar& scalar : shown) {
    const int64_t step = scalar.points.back().step;
    if (rank.step_count() - step > std::max(kFewSteps, rank.step_count() / 4))
      scalar.age = "at step " + format_count(step);
  }
  std::stable_partition(shown.begin(), shown.end(), [](const ShownScalar& scalar) { return scalar.goes_with_loss; });
  return shown;
}

}  // namespace torchpulse
