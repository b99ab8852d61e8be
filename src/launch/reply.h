// Reading what the Python side sent, and writing what may be absent.
#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace torchpulse {

// Empty if the key is missing or null.
inline std::string text_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

inline std::optional<double> number_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
}

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// Of an error's text, for one line of ours.
inline std::string first_line(std::string_view text) {
  constexpr size_t kLongest = 400;
  return std::string(text.substr(0, std::min(text.find('\n'), kLongest)));
}

}  // namespace torchpulse
