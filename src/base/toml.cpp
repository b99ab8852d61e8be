#include "base/toml.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace torchpulse {
namespace {

class TomlReader {
 public:
  explicit TomlReader(std::string_view text) : text_(text) {}

  TomlStringLists read() {
    take("\xEF\xBB\xBF");
    std::string table;
    for (skip_blanks(); at_ < text_.size(); skip_blanks()) {
      if (!take("[")) {
        assignment(table, 0);
        continue;
      }
      const bool is_array = take("[");
      table = key() + '.';
      expect(is_array ? "]]" : "]");
    }
    return std::move(values_);
  }

 private:
  static constexpr int kMaxDepth = 32;

  [[noreturn]] void fail() const {
    const std::string_view before = text_.substr(0, at_);
    throw Error(fmt::format("line {} is not valid TOML", std::count(before.begin(), before.end(), '\n') + 1));
  }

  void advance_to(size_t position) { at_ = std::min(position, text_.size()); }

  // Comments too.
  void skip_blanks() {
    while (true) {
      advance_to(text_.find_first_not_of(" \t\r\n", at_));
      if (!is_next("#")) return;
      advance_to(text_.find('\n', at_));
    }
  }

  bool is_next(std::string_view sign) const { return text_.substr(at_).starts_with(sign); }

  bool take(std::string_view sign) {
    skip_blanks();
    if (!is_next(sign)) return false;
    at_ += sign.size();
    return true;
  }

  void expect(std::string_view sign) {
    if (!take(sign)) fail();
  }

  std::string word_before(std::string_view ends) {
    const size_t start = at_;
    advance_to(text_.find_first_of(ends, at_));
    if (at_ == start) fail();
    return std::string(text_.substr(start, at_ - start));
  }

  std::optional<std::string> quoted() {
    for (const std::string_view quote : {R"(""")", "'''", "\"", "'"}) {
      if (!take(quote)) continue;
      const size_t start = at_;
      while (!is_next(quote)) {
        if (at_ == text_.size() || (quote.size() == 1 && is_next("\n"))) fail();
        advance_to(at_ + (quote[0] == '"' && is_next("\\") ? 2 : 1));
      }
      // A string of several lines may end in quotes of its own.
      while (quote.size() > 1 && text_.substr(at_ + 1).starts_with(quote)) ++at_;
      const std::string content(text_.substr(start, at_ - start));
      at_ += quote.size();
      return content;
    }
    return std::nullopt;
  }

  std::string key() {
    std::string name;
    while (true) {
      const std::optional<std::string> part = quoted();
      name += part ? *part : word_before(" \t\r\n.=[]{},#");
      if (!take(".")) return name;
      name += '.';
    }
  }

  void assignment(const std::string& table, int depth) {
    const std::string name = table + key();
    expect("=");
    value(name, depth);
  }

  // Returns it if it is a string.
  std::optional<std::string> value(const std::string& name, int depth) {
    if (depth > kMaxDepth) fail();
    if (take("{")) {
      for (; !take("}"); take(",")) assignment(name + '.', depth + 1);
      return std::nullopt;
    }
    if (take("[")) {
      std::vector<std::string> strings;
      size_t count = 0;
      for (; !take("]"); take(",")) {
        ++count;
        if (auto item = value(name, depth + 1)) strings.push_back(*std::move(item));
      }
      values_[name] = strings.size() == count ? std::optional(strings) : std::nullopt;
      return std::nullopt;
    }
    values_[name] = std::nullopt;
    std::optional<std::string> content = quoted();
    if (!content) word_before("\n,]}#");
    return content;
  }

  std::string_view text_;
  size_t at_ = 0;
  TomlStringLists values_;
};

}  // namespace

TomlStringLists toml_string_lists(std::string_view text) { return TomlReader(text).read(); }

}  // namespace torchpulse
