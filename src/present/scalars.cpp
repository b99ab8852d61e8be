#include "present/scalars.h"

#include <algorithm>

#include "base/text.h"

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
  std::stable_partition(shown.begin(), shown.end(), [](const ShownScalar& scalar) { return scalar.goes_with_loss; });
  return shown;
}

}  // namespace torchpulse
