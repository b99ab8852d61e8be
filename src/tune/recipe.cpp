#include "tune/recipe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

namespace torchpulse {
namespace tune {
namespace {

constexpr int kRecipeSchema = 1;

void refuse_unknown_keys(const Json& json, const std::string& what, const std::vector<std::string>& known) {
  if (!json.is_object()) throw Error(fmt::format("{} must be an object with {}", what, fmt::join(known, ", ")));
  for (const auto& item : json.items()) {
    if (std::count(known.begin(), known.end(), item.key()) > 0) continue;
    throw Error(
        fmt::format("'{}' is not a key of {}; use {}", clip(printable(item.key()), 60), what, fmt::join(known, ", ")));
  }
}

// Null if the key is missing.
Json checked_field(const Json& json, const char* key, bool (Json::*is_right)() const, const char* wanted) {
  Json value = json.contains(key) ? json[key] : Json();
  if (value.is_null() || (value.*is_right)()) return value;
  throw Error(fmt::format("{} must be {}, not {}", key, wanted, clip(printable(dump_json(value, -1)), 40)));
}

std::string text_field(const Json& json, const char* key) {
  return checked_field(json, key, &Json::is_string, "text").get<std::optional<std::string>>().value_or("");
}

std::optional<int64_t> count_field(const Json& json, const char* key) {
  return checked_field(json, key, &Json::is_number_unsigned, "a whole number").get<std::optional<int64_t>>();
}

Recipe recipe_of(const Json& json) {
  refuse_unknown_keys(
      json, "a recipe",
      {"schema", "settings", "batch_flag", "batch_replaces", "tested_loader", "made_for", "speedup", "confirmed"});
  if (const int64_t schema = count_field(json, "schema").value_or(kRecipeSchema); schema != kRecipeSchema) {
    throw Error(fmt::format("schema is {}, and this torchpulse reads {}; run tune again", schema, kRecipeSchema));
  }
  Recipe recipe{.settings = parse_settings(json.contains("settings") ? json["settings"] : Json()),
                .batch_flag = text_field(json, "batch_flag"),
                .batch_replaces = count_field(json, "batch_replaces"),
                .tested_loader = text_field(json, "tested_loader"),
                .speedup = checked_field(json, "speedup", &Json::is_number, "a number").get<std::optional<double>>()};
  recipe.unconfirmed = checked_field(json, "confirmed", &Json::is_boolean, "true or false") == false;
  if (json.contains("made_for") && !json["made_for"].is_null()) {
    const Json& made_for = json["made_for"];
    refuse_unknown_keys(made_for, "made_for", {"cpu", "cpu_cores", "gpu"});
    recipe.made_for = {text_field(made_for, "cpu"), count_field(made_for, "cpu_cores"), text_field(made_for, "gpu")};
  }
  return recipe;
}

// A JSON parser keeps one of two equal keys in silence, and the user cannot tell which.
void refuse_repeated_keys(std::string_view text) {
  std::vector<std::set<std::string>> open;
  const auto watch = [&](int /*depth*/, Json::parse_event_t event, Json& parsed) {
    if (event == Json::parse_event_t::object_start) open.emplace_back();
    if (event == Json::parse_event_t::object_end) open.pop_back();
    if (event == Json::parse_event_t::key && !open.back().insert(parsed.get<std::string>()).second) {
      throw Error(fmt::format("'{}' is given twice; keep one", clip(printable(parsed.get<std::string>()), 60)));
    }
    return true;
  };
  std::ignore = Json::parse(text, watch);
}

std::string hardware_text(const Hardware& hardware) {
  return fmt::format("{}{}, {}", hardware.cpu.empty() ? "an unknown CPU" : hardware.cpu,
                     hardware.cpu_cores ? fmt::format(" with {} cores", *hardware.cpu_cores) : "",
                     hardware.gpu.empty() ? "no GPU" : hardware.gpu);
}

}  // namespace

Recipe parse_recipe(std::string_view text, const std::string& name) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) throw Error(name + " is UTF-16; save it as UTF-8");
  Json json;
  try {
    json = parse_json(text, name);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; correct it, or let `torchpulse tune` write a new one", error.what()));
  }
  try {
    refuse_repeated_keys(text);
    return recipe_of(json);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", name, error.what()));
  }
}

Recipe read_recipe(const fs::path& file) {
  std::error_code ignored;
  const fs::path path = fs::is_directory(file, ignored) ? file / "recipe.json" : file;
  return parse_recipe(read_file(path, kMiB), path.string());
}

Json recipe_json(const Recipe& recipe) {
  Json json = {{"schema", kRecipeSchema}, {"settings", settings_json(recipe.settings)}};
  if (!recipe.batch_flag.empty()) json["batch_flag"] = recipe.batch_flag;
  if (recipe.batch_replaces) json["batch_replaces"] = *recipe.batch_replaces;
  if (!recipe.tested_loader.empty()) json["tested_loader"] = recipe.tested_loader;
  if (recipe.speedup) json["speedup"] = *recipe.speedup;
  if (recipe.unconfirmed) json["confirmed"] = false;
  if (const auto& hardware = recipe.made_for) {
    json["made_for"] = {{"cpu", hardware->cpu}, {"cpu_cores", hardware->cpu_cores}, {"gpu", hardware->gpu}};
  }
  return json;
}

std::vector<std::string> recipe_warnings(const Recipe& recipe, const Hardware& here) {
  std::vector<std::string> warnings;
  if (recipe.unconfirmed)
    warnings.emplace_back("This recipe's gain was not confirmed; run torchpulse tune again with a larger --budget.");
  if (!recipe.made_for || hardware_text(*recipe.made_for) == hardware_text(here)) return warnings;
  warnings.push_back(
      fmt::format("This recipe was made for other hardware ({}) than this ({}); run torchpulse tune again here.",
                  hardware_text(*recipe.made_for), hardware_text(here)));
  return warnings;
}

std::vector<std::string> recipe_warnings(const Recipe& recipe) {
  return recipe_warnings(recipe, recipe.made_for ? this_hardware() : Hardware());
}

std::optional<std::string> flag_value(const std::vector<std::string>& words, const std::string& flag) {
  const std::string joined = flag.ends_with('=') ? flag : flag + '=';
  std::optional<std::string> value;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i].starts_with(joined)) value = words[i].substr(joined.size());
    if (words[i] == flag && i + 1 < words.size()) value = words[i + 1];
  }
  return value;
}

std::vector<std::string> with_batch_flag(const Recipe& recipe, std::vector<std::string> words) {
  const auto size = setting<int64_t>(recipe.settings, "batch_size");
  const std::string& flag = recipe.batch_flag;
  if (!size || flag.empty()) return words;
  const std::string joined = flag.ends_with('=') ? flag : flag + '=';
  const std::string value = std::to_string(*size);
  if (!flag_value(words, flag)) {
    // A name with no dash is an override in Hydra's manner, which is one word.
    if (flag.starts_with('-') && flag != joined) words.push_back(flag);
    words.push_back(flag.starts_with('-') && flag != joined ? value : joined + value);
    return words;
  }
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i].starts_with(joined)) words[i] = joined + value;
    if (words[i] == flag && i + 1 < words.size()) words[++i] = value;
  }
  return words;
}

Json plugin_json(const Recipe& recipe) {
  Json json = settings_json(recipe.settings);
  if (!recipe.batch_flag.empty()) json.erase("batch_size");
  if (json.contains("batch_size")) json["batch_replaces"] = recipe.batch_replaces;
  if (!recipe.tested_loader.empty()) json["tested_loader"] = recipe.tested_loader;
  return json;
}

void use_recipe(const Recipe& recipe, RecordOptions& options) {
  for (const auto& [key, value] : recipe.settings) options.settings[key] = value_text(value);
  options.plugins.emplace_back("torchpulse._recipe");
  options.command.environment["TORCHPULSE_RECIPE"] = dump_json(plugin_json(recipe), -1);
  options.command.words = with_batch_flag(recipe, options.command.words);
}

}  // namespace tune

std::vector<std::string> apply_recipe(const fs::path& file, RecordOptions& options) {
  const tune::Recipe recipe = tune::read_recipe(file);
  tune::use_recipe(recipe, options);
  return tune::recipe_warnings(recipe);
}

}  // namespace torchpulse
