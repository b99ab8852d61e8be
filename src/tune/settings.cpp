#include "tune/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

Value parse_value(const std::string& key, const SettingValues& kind, const Json& json) {
  std::string wanted = "true or false";
  if (!kind.words.empty()) {
    if (json.is_string() && std::count(kind.words.begin(), kind.words.end(), json.get<std::string>()) > 0) {
      return json.get<std::string>();
    }
    wanted = fmt::format("\"{}\"", fmt::join(kind.words, "\" or \""));
  } else if (kind.highest > 0) {
    if (json.is_number_integer() && json.get<int64_t>() >= kind.lowest && json.get<int64_t>() <= kind.highest) {
      return json.get<int64_t>();
    }
    wanted = fmt::format("a whole number from {} to {}", kind.lowest, kind.highest);
  } else if (json.is_boolean()) {
    return json.get<bool>();
  }
  throw Error(fmt::format("{} must be {}, not {}", key, wanted, clip(printable(dump_json(json, -1)), 40)));
}

}  // namespace

std::vector<std::string> setting_names() {
  std::vector<std::string> names;
  for (const SettingSpec& spec : setting_specs()) names.push_back(spec.name);
  std::sort(names.begin(), names.end());
  return names;
}

Settings merged(Settings base, const Settings& change) {
  for (const auto& [key, value] : change) base[key] = value;
  return base;
}

Settings parse_settings(const Json& json) {
  if (!json.is_object()) throw Error(R"(settings must be an object, such as {"precision": "bf16"})");
  Settings settings;
  for (const auto& [key, value] : json.items()) {
    const SettingSpec* spec = setting_spec(key);
    if (!spec) {
      throw Error(
          fmt::format("'{}' is not a setting; use {}", clip(printable(key), 60), fmt::join(setting_names(), ", ")));
    }
    settings[key] = parse_value(key, spec->values, value);
  }
  return settings;
}

Json settings_json(const Settings& settings) {
  Json json = Json::object();
  for (const auto& entry : settings) std::visit([&](const auto& value) { json[entry.first] = value; }, entry.second);
  return json;
}

std::string value_text(const Value& value) {
  return std::visit([](const auto& plain) { return fmt::format("{}", plain); }, value);
}

std::string settings_text(const Settings& settings) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : settings) parts.push_back(value == Value(true) ? key : key + '=' + value_text(value));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string trial_name(const Settings& settings) {
  return settings.empty() ? "the script as it is" : settings_text(settings);
}

}  // namespace torchpulse::tune
