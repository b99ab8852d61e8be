#include "knowledge/silencing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"

namespace torchpulse {
namespace {

// Takes `word`, and the blanks before it, off the front of `text`.
bool consume(std::string_view& text, std::string_view word) {
  const std::string_view rest = text.substr(std::min(text.find_first_not_of(" \t\r"), text.size()));
  if (!rest.starts_with(word)) return false;
  text = rest.substr(word.size());
  return true;
}

bool may_be_an_id(std::string_view word) {
  constexpr size_t kLongestId = 40;
  return !word.empty() && word.size() <= kLongestId &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz-_") == word.npos;
}

// A comment that is cut short or misspelt must not pass for a bare `ignore`, which would silence more than was meant.
std::optional<std::vector<std::string>> ids_after_ignore(std::string_view rest) {
  if (!consume(rest, "[")) {
    consume(rest, "");
    return rest.empty() || rest.starts_with('#') ? std::optional(std::vector<std::string>()) : std::nullopt;
  }
  const size_t end = rest.find(']');
  if (end == rest.npos) return std::nullopt;
  std::vector<std::string> ids = split(rest.substr(0, end), ',');
  for (std::string& id : ids) std::erase(id, ' ');
  std::erase_if(ids, [](const std::string& id) { return !may_be_an_id(id); });
  return ids.empty() ? std::nullopt : std::optional(ids);
}

}  // namespace

std::optional<std::vector<std::string>> silencing_comment(std::string_view line) {
  for (size_t hash = line.find('#'); hash != line.npos; hash = line.find('#', hash + 1)) {
    std::string_view rest = line.substr(hash + 1);
    if (consume(rest, "torchpulse:") && consume(rest, "ignore")) return ids_after_ignore(rest);
  }
  return std::nullopt;
}

std::string silencing_comment_text(const std::vector<std::string>& ids) {
  return ids.empty() ? "# torchpulse: ignore" : fmt::format("# torchpulse: ignore[{}]", fmt::join(ids, ", "));
}

}  // namespace torchpulse
