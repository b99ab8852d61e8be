// Which settings of a run's recipe were really in force.
#pragma once

#include <array>

#include "store/run.h"

namespace torchpulse {

// `partly`: for some loaders, models or steps and not for others. `unknown`: the training process did not say, as for
// a batch size that goes by the script's flag, or in a run of an older torchpulse.
enum class SettingState : uint8_t { in_force, partly, left_out, unknown };
constexpr std::array<std::string_view, 4> kSettingStateNames = {"in-force", "partly", "left-out", "unknown"};

struct SettingStatus {
  std::string name;
  std::string value;
  SettingState state = SettingState::unknown;
  std::string reason;  // why it was partly in force or left out

  bool fell_short() const { return state == SettingState::partly || state == SettingState::left_out; }
  // "bf16", or "bf16 (left out)".
  std::string value_text() const;
  // Only if it fell short.
  std::string sentence() const;
};

// By name.
std::vector<SettingStatus> recipe_status(const RunInfo& info, const Rank& rank);

// Whether the recipe has the setting, and nothing says that it fell short.
bool recipe_settles(const RunInfo& info, const Rank& rank, std::string_view name);

}  // namespace torchpulse
