// The headers that most files include, with the templates that most of them use. None is the project's own, so a file
// that lacks one of those still fails to compile.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

// Compiled once, in libraries.cpp.
extern template class nlohmann::basic_json<nlohmann::ordered_map>;

// Never called. Clang keeps what it instantiates here in the precompiled header.
inline std::string use_common_templates(nlohmann::ordered_json json, std::map<std::string, std::string> texts) {
  const std::vector<std::string> words;
  json = {{"a", 1}, {"b", 2.0}, {"c", "text"}, {"d", std::string()}, {"e", true}, {"f", words}};
  json["a"].push_back(json.at("b"));
  for (const auto& [key, value] : json.items()) texts[key] = value.get<std::string>();
  return fmt::format("{} {} {} {} {}", json.value("a", 0), json.value("c", ""), json.get<double>(), texts["c"],
                     fmt::join(words, ""));
}
