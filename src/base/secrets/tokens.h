// A rough reading of text as names, quoted strings and marks, good enough for Python, a shell, JSON and prose alike.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace torchpulse::secrets {

// In `code` a bare word is an expression, and so never a secret.
enum class Syntax : uint8_t { text, code };

struct Token {
  enum class Kind : uint8_t { name, literal, comment, mark };
  Kind kind = Kind::mark;
  std::string_view whole;
  std::string_view content;  // of a literal, without its quotes
  bool after_space = false;

  bool is_mark(std::string_view marks) const { return kind == Kind::mark && marks.find(whole[0]) != marks.npos; }
  bool is_name() const { return kind == Kind::name; }
  bool is_literal() const { return kind == Kind::literal; }
};

// The end of a line is a mark. A literal that is not closed ends with its line.
std::vector<Token> tokens_of(std::string_view text, Syntax syntax);

}  // namespace torchpulse::secrets
