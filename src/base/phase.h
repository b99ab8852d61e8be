// The parts of a step.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace torchpulse {

enum class Phase : uint8_t {
  data,
  transfer,
  forward,
  backward,
  optimizer,
  sync,
  checkpoint,
  evaluation,
  communication,
  other
};
constexpr size_t kPhaseCount = 10;
constexpr std::array<std::string_view, kPhaseCount> kPhaseNames = {
    "data", "transfer",   "forward",    "backward",      "optimizer",
    "sync", "checkpoint", "evaluation", "communication", "other"};

}  // namespace torchpulse
