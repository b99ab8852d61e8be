#include "base/words.h"

#include <algorithm>

#include "base/text.h"

namespace torchpulse {
namespace {

enum class Letter { none, lower, upper, digit };

Letter letter_at(std::string_view name, size_t index) {
  const char letter = index < name.size() ? name[index] : ' ';
  if (letter >= 'a' && letter <= 'z') return Letter::lower;
  if (letter >= 'A' && letter <= 'Z') return Letter::upper;
  return letter >= '0' && letter <= '9' ? Letter::digit : Letter::none;
}

bool continues_word(std::string_view name, size_t index) {
  const Letter before = letter_at(name, index - 1);
  const Letter here = letter_at(name, index);
  if (before == Letter::upper && here == Letter::upper) return letter_at(name, index + 1) != Letter::lower;
  return here == before || (before == Letter::upper && here == Letter::lower);
}

}  // namespace

std::vector<std::string> name_words(std::string_view name) {
  std::vector<std::string> words;
  for (size_t start = 0; start < name.size();) {
    size_t end = start + 1;
    while (end < name.size() && continues_word(name, end)) ++end;
    if (letter_at(name, start) != Letter::none) words.push_back(lower_case(name.substr(start, end - start)));
    start = end;
  }
  return words;
}

bool has_word(std::string_view list, std::string_view word) {
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find(' ', start), list.size());
    if (list.substr(start, end - start) == word) return true;
    start = end + 1;
  }
  return false;
}

bool any_word_in(const std::vector<std::string>& words, std::string_view list) {
  return std::any_of(words.begin(), words.end(), [list](const std::string& word) { return has_word(list, word); });
}

}  // namespace torchpulse
