#include "base/secrets/tokens.h"

#include <algorithm>

#include "base/secrets/span.h"

namespace torchpulse::secrets {
namespace {

// The quote that opens a literal at `start`, or nothing. Inside another literal it may be escaped, or tripled.
std::string_view opening_quote(std::string_view text, size_t start) {
  constexpr size_t kMostEscapes = 7;
  const size_t quote = end_of_run(text.substr(0, start + kMostEscapes), start, [](char one) { return one == '\\'; });
  if (quote >= text.size() || !is_one_of(text[quote], "\"'")) return {};
  const bool tripled = text.substr(start).starts_with(R"(""")") || text.substr(start).starts_with("'''");
  return text.substr(start, tripled ? 3 : quote + 1 - start);
}

Token literal_at(std::string_view text, size_t start, std::string_view quote) {
  const size_t first = start + quote.size();
  size_t end = first;
  while (end < text.size() && text[end] != '\n' && !text.substr(end).starts_with(quote)) {
    const bool escapes = text[end] == '\\' && end + 1 < text.size() && text[end + 1] != '\n';
    end += escapes ? 2 : 1;
  }
  const size_t closing = text.substr(end).starts_with(quote) ? quote.size() : 0;
  return {Token::Kind::literal, text.substr(start, end + closing - start), text.substr(first, end - first)};
}

Token token_at(std::string_view text, size_t start, Syntax syntax) {
  const bool is_option = syntax == Syntax::text && text.substr(start).starts_with("--");
  const std::string_view joiners = is_option ? "_-." : syntax == Syntax::text ? "_-" : "_";
  const auto in_name = [joiners](char one) { return is_alnum(one) || is_one_of(one, joiners); };
  const size_t name_end = end_of_run(text, start, in_name);
  const std::string_view name = text.substr(start, name_end - start);
  const bool may_be_prefix = name.size() <= 2 && name.find_first_not_of("bfruBFRU") == name.npos;
  const std::string_view quote = may_be_prefix ? opening_quote(text, name_end) : std::string_view();
  const bool is_apostrophe = quote == "'" && name.empty() && start > 0 && is_alnum(text[start - 1]);
  if (!quote.empty() && !is_apostrophe) {
    Token literal = literal_at(text, name_end, quote);
    literal.whole = text.substr(start, name.size() + literal.whole.size());
    return literal;
  }
  if (!name.empty()) return {Token::Kind::name, name, name};
  if (text[start] == '#' && syntax == Syntax::code) {
    const std::string_view comment = text.substr(start, std::min(text.find('\n', start), text.size()) - start);
    return {Token::Kind::comment, comment, comment.substr(1)};
  }
  return {Token::Kind::mark, text.substr(start, 1), text.substr(start, 1)};
}

}  // namespace

std::vector<Token> tokens_of(std::string_view text, Syntax syntax) {
  std::vector<Token> tokens;
  for (size_t next = 0; next < text.size();) {
    const size_t start = end_of_run(text, next, [](char one) { return is_one_of(one, " \t\r"); });
    if (start == text.size()) break;
    Token token = token_at(text, start, syntax);
    token.after_space = start > next;
    next = start + token.whole.size();
    tokens.push_back(token);
  }
  return tokens;
}

}  // namespace torchpulse::secrets
