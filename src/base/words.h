// The words that names are made of.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace torchpulse {

// In lower case. "--hf-token", "HF_TOKEN" and "HFToken" all give "hf" and "token". Digits are words of their own.
std::vector<std::string> name_words(std::string_view name);

// `list` holds words between single spaces.
bool has_word(std::string_view list, std::string_view word);
bool any_word_in(const std::vector<std::string>& words, std::string_view list);

}  // namespace torchpulse
