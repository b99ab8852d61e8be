#pragma once

#include <string>
#include <string_view>

namespace torchpulse::check {

// Whether `word` is one of the space-separated `words`.
inline bool has_word(std::string_view words, std::string_view word) {
  return (' ' + std::string(words) + ' ').find(' ' + std::string(word) + ' ') != std::string::npos;
}

}  // namespace torchpulse::check
