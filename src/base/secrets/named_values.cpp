#include "base/secrets/named_values.h"

#include <algorithm>
#include <string>

#include "base/secrets/forms.h"
#include "base/secrets/names.h"
#include "base/text.h"
#include "base/words.h"

namespace torchpulse::secrets {
namespace {

constexpr int kDeepestLiteral = 5;
constexpr size_t kLongestExpression = 96;  // tokens

bool is_spelled_as_name(std::string_view text) {
  return end_of_run(text, 0, [](char one) { return is_alnum(one) || is_one_of(one, "_-."); }) == text.size();
}

bool is_spelled_as_variable(std::string_view name) { return std::none_of(name.begin(), name.end(), is_lower); }

class NamedValues {
 public:
  NamedValues(std::string_view text, Syntax syntax, Spans& found)
      : text_(text), syntax_(syntax), tokens_(tokens_of(text, syntax)), found_(found) {}

  void find(int depth) {
    for (size_t i = 0; i < tokens_.size(); ++i) {
      const Token& token = tokens_[i];
      if (token.kind == Token::Kind::mark) continue;
      if (!token.is_name() && depth < kDeepestLiteral) NamedValues(token.content, Syntax::text, found_).find(depth + 1);
      if (token.kind == Token::Kind::comment || !is_spelled_as_name(token.content)) continue;
      if (const Secrecy secrecy = secrecy_of(token.content); secrecy != Secrecy::none) {
        find_value_of(i, secrecy);
      } else if (token.is_name()) {
        find_login(i);
      }
    }
  }

 private:
  const Token& at(size_t index) const {
    static constexpr Token kEnd{.whole = "\n"};
    return index < tokens_.size() ? tokens_[index] : kEnd;
  }

  bool is_call(size_t name) const {
    return at(name).is_name() && at(name + 1).is_mark("(") && !at(name + 1).after_space;
  }

  // Arguments that are credentials, though their own names do not say so.
  void find_login(size_t name) {
    const std::string_view word = at(name).content;
    if (word == "login" && is_call(name)) find_literals(name + 2, Secrecy::token, 1);
    if (syntax_ == Syntax::code || (word != "-u" && word != "--user")) return;
    const std::string_view pair = value_at(at(name + 1).is_mark("=") ? name + 2 : name + 1);
    const std::string_view password = pair.substr(std::min(pair.find(':'), pair.size()));
    if (end_of_run(password, 1, is_digit) < password.size()) found_.push_back(password.substr(1));
  }

  void find_value_of(size_t name, Secrecy secrecy) {
    const Token& token = at(name);
    const bool is_option = token.content.starts_with('-');
    size_t next = at(name + 1).is_mark("]") ? name + 2 : name + 1;
    if (syntax_ == Syntax::code) find_unpacked(name, secrecy);
    if (is_call(name)) {
      const bool takes_login = token.content.ends_with("Auth") || token.content.ends_with("auth");
      if (secrecy == Secrecy::certain || takes_login) find_literals(next + 1, Secrecy::certain, 1);
    } else if (at(next).is_mark("=:") || (at(next).is_mark("!") && at(next + 1).is_mark("="))) {
      while (at(next + 1).is_mark("=>") && !at(next + 1).after_space && next < name + 3) ++next;
      find_assigned(name, next + 1, secrecy);
    } else if (token.is_literal() && at(next).is_mark(",")) {
      // A list of words has this form too, so a plain word needs more evidence than a variable or an option.
      const bool is_setting = is_option || is_spelled_as_variable(token.content);
      find_later_argument(next + 1, is_setting ? secrecy : Secrecy::key, is_option);
    } else if (syntax_ == Syntax::text && name > 0 && at(name - 1).is_mark("<") && at(next).is_mark(">")) {
      find_element(next + 1, secrecy);
    } else if (syntax_ == Syntax::text && at(next).after_space && at(next).is_mark(".|")) {
      find_in_table(next, secrecy);
    } else if (syntax_ == Syntax::text && at(next).after_space) {
      find_following(name, next, secrecy);
    }
  }

  // name = value, name: value
  void find_assigned(size_t name, size_t value, Secrecy secrecy) {
    const bool is_pair_for_login = at(name).content == "auth" && at(value).is_mark("([{");
    find_literals(value, is_pair_for_login ? Secrecy::certain : secrecy, 0);
    if (syntax_ == Syntax::code || at(value).is_literal() || at(value).is_mark("([{")) return;

    const bool in_url = name > 0 && at(name - 1).is_mark("?&") && !at(name).after_space;
    const bool is_tight = at(value - 1).is_mark("=") && !at(value - 1).after_space;
    // `--token= next` gives the token no value.
    if (is_tight && at(value).after_space) return;
    std::string_view word = word_at(value, in_url ? "&#`" : "`");
    // A header's value, or one in YAML, has no quotes around its spaces.
    if (secrecy == Secrecy::certain && at(value - 1).is_mark(":") && starts_line(name)) word = rest_of_line(value);
    if (is_scheme(word)) word = word_at(value + 1, "");
    const bool in_call = word.ends_with(')') || word.ends_with(',') || word.find('(') != word.npos;
    const bool is_setting = in_url || (is_tight && !in_call);
    while (word.size() > 1 && is_one_of(word.back(), ",;)}") && !word.starts_with('$')) word.remove_suffix(1);
    // In prose a colon may come before a sentence about the secret, and in a call a name before an expression.
    if (!is_setting && !starts_line(name) && secrecy == Secrecy::token) secrecy = Secrecy::key;
    if (is_secret_value(secrecy, word, is_setting)) found_.push_back(word);
  }

  // user, password = "me", "value"
  void find_unpacked(size_t name, Secrecy secrecy) {
    size_t equals = name + 1;
    while (equals < name + kLongestExpression && (at(equals).is_name() || at(equals).is_mark(",."))) ++equals;
    const bool is_among_others = at(name + 1).is_mark(",") || (name > 0 && at(name - 1).is_mark(","));
    if (is_among_others && at(equals).is_mark("=") && at(equals).after_space && at(equals + 1).after_space) {
      for (size_t i = equals + 1; i < equals + kLongestExpression && !at(i).is_mark("\n;"); ++i) {
        if (i == equals + 1 || at(i - 1).is_mark(",")) find_literals(i, secrecy, 0);
      }
    }
  }

  // name ....... value, | name | value |
  void find_in_table(size_t value, Secrecy secrecy) {
    const size_t limit = value + kLongestExpression;
    while (value < limit && at(value).is_mark(".|")) ++value;
    const std::string_view word = value_at(value);
    if (is_secret_value(secrecy == Secrecy::token ? Secrecy::key : secrecy, word)) found_.push_back(word);
  }

  // <password>value</password>
  void find_element(size_t first, Secrecy secrecy) {
    const std::string_view rest = rest_of_line(first);
    const size_t closing = rest.find("</");
    if (closing != rest.npos && is_secret_value(secrecy, rest.substr(0, closing)))
      found_.push_back(rest.substr(0, closing));
  }

  // --token value, Bearer value, "the password is value"
  void find_following(size_t name, size_t value, Secrecy secrecy) {
    const bool is_option = at(name).content.starts_with('-');
    if (!is_option && at(value).is_name() && has_word("is was", at(value).content)) ++value;
    const std::string_view word = value_at(value);
    if (word.starts_with("--")) return;
    const bool is_marked = is_option || at(value).is_literal();
    const Secrecy unmarked = at(name).content == "Bearer" ? Secrecy::token : Secrecy::key;
    if (is_secret_value(is_marked ? secrecy : unmarked, word, is_option)) found_.push_back(word);
  }

  // getenv("TOKEN", "value"), ["--token", "value"], add_argument("--token", type=str, default="value")
  void find_later_argument(size_t first, Secrecy secrecy, bool is_option) {
    const auto consider = [&](const Token& value) {
      if (!value.is_literal() || value.content.starts_with('-')) return;
      if (secrecy_of(value.content) != Secrecy::none && reads_as_words(value.content)) return;
      if (is_secret_value(secrecy, value.content, is_option)) found_.push_back(value.content);
    };
    consider(at(at(first).is_mark("\n") ? first + 1 : first));
    for (size_t i = first; i < first + kLongestExpression && !at(i).is_mark(")]"); ++i) {
      if (at(i).is_name() && at(i).content == "default" && at(i + 1).is_mark("=")) consider(at(i + 2));
    }
  }

  // The literals of the expression that begins at `first`, inside `depth` brackets that belong to it.
  void find_literals(size_t first, Secrecy secrecy, int depth) {
    const int outermost = depth;
    for (size_t i = first; i < std::min(first + kLongestExpression, tokens_.size()); ++i) {
      const Token& token = at(i);
      const bool continued = token.is_mark("\n") && at(i - 1).is_mark("\\");
      if (depth == 0 && token.is_mark(",;\n") && !continued) return;
      // Outside code, a space parts one word from the next.
      if (depth == 0 && syntax_ == Syntax::text && i > first && token.after_space) return;
      if (token.is_mark("([{")) ++depth;
      if (token.is_mark(")]}") && --depth < outermost) return;
      if (token.is_literal() && (i == first || !says_where_to_look(i)) && is_secret_value(secrecy, token.content))
        found_.push_back(token.content);
    }
  }

  // As in environ["TOKEN"], open("token.txt"), {"user": ...} and getpass(prompt="Password").
  bool says_where_to_look(size_t literal) const {
    const Token& before = at(literal - 1);
    const Token& earlier = at(literal - 2);
    if (before.is_mark("{,\n") && at(literal + 1).is_mark(":")) return true;
    if (before.is_mark("=") && earlier.is_name() && has_word("help prompt description encoding", earlier.content))
      return true;
    const bool is_applied = !before.after_space && (earlier.is_name() || earlier.is_mark(")]"));
    return before.is_mark("([") && is_applied && reads_as_words(at(literal).content);
  }

  static bool is_scheme(std::string_view word) {
    return word.size() <= 6 && has_word("bearer basic token", lower_case(word));
  }

  bool starts_line(size_t index) const { return index == 0 || at(index - 1).is_mark("\n"); }

  // From the token up to the first that `ends` accepts, or to the end of the line.
  template <typename Ends>
  std::string_view stretch_at(size_t first, Ends ends) const {
    if (at(first).is_mark("\n")) return {};
    size_t last = first;
    while (last < first + kLongestExpression && !at(last + 1).is_mark("\n") && !ends(last + 1)) ++last;
    const size_t start = offset_in(text_, at(first).whole);
    return text_.substr(start, offset_in(text_, at(last).whole) + at(last).whole.size() - start);
  }

  std::string_view word_at(size_t first, std::string_view ending_marks) const {
    if (at(first).is_mark(ending_marks)) return {};
    return stretch_at(first, [&](size_t next) {
      return at(next).is_mark(ending_marks) || (at(next).after_space && !at(next - 1).is_mark("\\"));
    });
  }

  std::string_view rest_of_line(size_t first) const {
    return stretch_at(first, [](size_t) { return false; });
  }

  std::string_view value_at(size_t first) const {
    return at(first).is_literal() ? at(first).content : word_at(first, "");
  }

  std::string_view text_;
  Syntax syntax_;
  std::vector<Token> tokens_;
  Spans& found_;
};

// name%3Dvalue, in a URL that is itself a parameter's value.
void find_percent_encoded(std::string_view text, Spans& found) {
  constexpr size_t kLookBack = 48;
  for (size_t at = text.find("%3D"); at != text.npos;) {
    std::string_view name = text.substr(at - std::min(at, kLookBack), std::min(at, kLookBack));
    if (const size_t escape = name.rfind('%'); escape != name.npos)
      name.remove_prefix(std::min(escape + 3, name.size()));
    size_t end = at + 3;
    if (const Secrecy secrecy = secrecy_of(name); secrecy != Secrecy::none) {
      end = end_of_run(text, end, [](char one) { return is_alnum(one) || is_one_of(one, "%_-."); });
      found.push_back(text.substr(at + 3, end - at - 3));
    }
    at = text.find("%3D", end);
  }
}

}  // namespace

void find_by_name(std::string_view text, Syntax syntax, Spans& found) {
  NamedValues(text, syntax, found).find(0);
  find_percent_encoded(text, found);
}

}  // namespace torchpulse::secrets
