#include "analysis/recipe_status.h"

#include <fmt/format.h>

#include <algorithm>

#include "store/notes.h"

namespace torchpulse {

std::string SettingStatus::value_text() const {
  if (!fell_short()) return value;
  return value + (state == SettingState::partly ? " (partly)" : " (left out)");
}

std::string SettingStatus::sentence() const {
  return fmt::format("The recipe's {}={} was {}: {}.", name, value,
                     state == SettingState::partly ? "only partly in force" : "left out", reason);
}

std::vector<SettingStatus> recipe_status(const RunInfo& info, const Rank& rank) {
  std::map<std::string, SettingStatus> by_name;
  for (const auto& [name, value] : info.settings) by_name[name] = {.name = name, .value = value};
  for (const SettingNote& note : notes_of<SettingNote>(rank)) {
    if (!note.name || !note.value) continue;
    SettingStatus& status = by_name[*note.name] = {.name = *note.name, .value = *note.value};
    if (note.used.is_true()) status.state = note.reason ? SettingState::partly : SettingState::in_force;
    if (note.used.is_false()) status.state = SettingState::left_out;
    if (status.fell_short()) status.reason = note.reason.value_or("no reason was given");
  }
  std::vector<SettingStatus> statuses;
  statuses.reserve(by_name.size());
  for (auto& entry : by_name) statuses.push_back(std::move(entry.second));
  return statuses;
}

bool recipe_settles(const RunInfo& info, const Rank& rank, std::string_view name) {
  const std::vector<SettingStatus> statuses = recipe_status(info, rank);
  return std::any_of(statuses.begin(), statuses.end(),
                     [name](const SettingStatus& status) { return status.name == name && !status.fell_short(); });
}

}  // namespace torchpulse
