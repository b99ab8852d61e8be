#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace torchpulse {

// The evidence for steps, weakest first.
enum class StepSource : uint8_t { none, read, forward, backward, optimizer, explicit_call };
constexpr std::array<std::string_view, 6> kStepSourceNames = {"none",     "read",      "forward",
                                                              "backward", "optimizer", "explicit"};

}  // namespace torchpulse
