// What inputs of ever new shapes cost a run on a GPU. Times are nanoseconds.
#pragma once

#include <optional>

#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

constexpr uint32_t kManyShapes = 16;

struct NewShapes {
  struct Times {
    double fresh, known;  // of the model, for a new shape and for one that it has had
  };

  uint32_t count = 0;
  std::optional<Times> slower;  // if new shapes were measured to be
  // In a mean step. Without `slower` it is a guess: too few shapes came again to compare.
  double lost = 0;
  std::optional<SwitchNote> search;  // cudnn.benchmark, if it is on and is taken to be the cause
};

NewShapes new_shapes(const RuleInput& input);

}  // namespace torchpulse::rules
