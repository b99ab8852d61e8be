// Memory that keeps growing, as opposed to a jump, a saw-tooth or a cache that fills once.
#pragma once

#include <optional>

#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

struct Growth {
  double bytes_per_step = 0;
  double first_bytes = 0, last_bytes = 0;
  int64_t steps = 0;

  double total_bytes() const { return bytes_per_step * static_cast<double>(steps); }
};

using MemoryCounter = std::optional<int64_t> MemorySample::*;

// Over the steady steps, or else over their later half.
std::optional<Growth> steady_growth(const RuleInput& input, MemoryCounter counter);

// Of the DataLoader's workers, over the steady steps. Its steps are the sensors' samples.
std::optional<Growth> growth_of_workers(const RuleInput& input);

// Steady growth, if it is large enough to be why memory is short. No saving in a step would then help for long.
std::optional<Growth> growth_behind_shortage(const RuleInput& input, MemoryCounter counter);
constexpr const char* kStopTheGrowth =
    "Stop the growth first (see memory-growth): a smaller batch would only fail later.";

}  // namespace torchpulse::rules
