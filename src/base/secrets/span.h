#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace torchpulse::secrets {

// Parts of one text, as views into it. They may overlap, and come in any order.
using Spans = std::vector<std::string_view>;

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
constexpr bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
constexpr bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
constexpr bool is_letter(char letter) { return is_lower(letter) || is_upper(letter); }
constexpr bool is_alnum(char letter) { return is_letter(letter) || is_digit(letter); }
constexpr bool is_one_of(char letter, std::string_view letters) { return letters.find(letter) != letters.npos; }
constexpr bool is_space(char letter) { return is_one_of(letter, " \t\r\n"); }

// Where `part` begins in `text`, into which it is a view.
inline size_t offset_in(std::string_view text, std::string_view part) {
  return static_cast<size_t>(part.data() - text.data());
}

// The first index from `start` on whose letter does not belong, or the text's size.
template <typename Belongs>
size_t end_of_run(std::string_view text, size_t start, Belongs belongs) {
  while (start < text.size() && belongs(text[start])) ++start;
  return start;
}

}  // namespace torchpulse::secrets
