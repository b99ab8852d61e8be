// What a recipe can change.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json_fwd.h"

namespace torchpulse::tune {

using Value = std::variant<bool, int64_t, std::string>;
using Settings = std::map<std::string, Value>;  // only what differs from the script

template <typename T>
std::optional<T> setting(const Settings& settings, const std::string& key) {
  const auto found = settings.find(key);
  if (found == settings.end()) return std::nullopt;
  return std::get<T>(found->second);
}

std::vector<std::string> setting_names();

// `base` with `change` on top.
Settings merged(Settings base, const Settings& change);

// Throws Error, naming the key, for an unknown key or a bad value.
Settings parse_settings(const Json& json);
Json settings_json(const Settings& settings);

std::string value_text(const Value& value);
// "fused_optimizer, precision=bf16"
std::string settings_text(const Settings& settings);
// The same, or "the script as it is" if there are none.
std::string trial_name(const Settings& settings);

}  // namespace torchpulse::tune
