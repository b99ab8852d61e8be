#include "base/secrets.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/secrets/forms.h"
#include "base/secrets/named_values.h"
#include "base/secrets/names.h"
#include "base/units.h"

extern "C" char** environ;

namespace torchpulse {
namespace secrets {
namespace {

using Values = std::set<std::string, std::less<>>;

constexpr size_t kMostValues = 64;

Values& remembered() {
  static Values values;
  return values;
}

// A short or plain value, such as the password "postgres", also occurs where it is no secret. So does a file's path.
void add_if_distinctive(std::string_view value, Values& values) {
  const bool is_plain = value.size() < 12 && end_of_run(value, 0, is_lower) == value.size();
  if (value.size() < 6 || is_plain || (is_one_of(value[0], "/.~") && reads_as_words(value))) return;
  if (values.size() >= kMostValues) return;
  values.emplace(value);
  // Of user:password, the password may be repeated alone.
  if (const size_t colon = value.find(':'); colon != value.npos) add_if_distinctive(value.substr(colon + 1), values);
}

void find_repeats(std::string_view text, const Values& values, Spans& found) {
  for (const std::string& value : values) {
    for (size_t at = text.find(value); at != text.npos; at = text.find(value, at + value.size()))
      found.push_back(text.substr(at, value.size()));
  }
}

// In a traceback, the indented lines under `File "train.py", line 3` are source code.
void find_by_name_in_prose(std::string_view text, Spans& found) {
  size_t stretch = 0;
  Syntax syntax = Syntax::text;
  bool under_frame = false;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = text.substr(start, end - start);
    const bool is_frame = line.find("File \"") != line.npos && line.find("\", line ") != line.npos;
    const bool is_code = under_frame && !is_frame && line.find("    ") < line.find_first_of("\"'=");
    under_frame = is_frame || is_code;
    if (is_code != (syntax == Syntax::code)) {
      find_by_name(text.substr(stretch, start - stretch), syntax, found);
      stretch = start;
      syntax = is_code ? Syntax::code : Syntax::text;
    }
    start = end + 1;
  }
  find_by_name(text.substr(stretch), syntax, found);
}

Spans secrets_in(std::string_view text, Syntax syntax) {
  Spans found;
  find_by_form(text, found);
  if (syntax == Syntax::code) {
    find_by_name(text, syntax, found);
  } else {
    find_by_name_in_prose(text, found);
  }
  find_repeats(text, remembered(), found);
  return found;
}

// Line breaks inside a secret stay, so that lines keep their numbers.
std::string with_hidden(std::string_view text, Spans spans) {
  std::erase_if(spans, [](std::string_view span) { return span.empty(); });
  std::sort(spans.begin(), spans.end(), [](std::string_view a, std::string_view b) { return a.data() < b.data(); });
  std::string result;
  size_t done = 0;
  for (const std::string_view span : spans) {
    const size_t start = offset_in(text, span);
    if (start > done || result.empty()) result.append(text.substr(done, start - done)).append("***");
    for (done = std::max(done, start); done < start + span.size(); ++done) {
      if (text[done] == '\n') result += "\n***";
    }
  }
  return result.append(text.substr(done));
}

bool is_shell_line(std::string_view text) {
  return text.find(" -") != text.npos || text.find(".py") != text.npos || text.find(".sh") != text.npos;
}

bool is_setting_name(std::string_view name) {
  return end_of_run(name, 0, [](char one) { return is_alnum(one) || is_one_of(one, "_-.+"); }) == name.size();
}

// The shell has already parted the words, so a value is the whole rest of its word, spaces and all.
Spans secrets_in_word(std::string_view word, std::string_view word_before) {
  Spans found = secrets_in(word, Syntax::text);
  const bool follows_option = word_before.starts_with('-') && is_setting_name(word_before) && !word.starts_with("--");
  if (follows_option && is_secret_value(secrecy_of(word_before), word, true)) found.push_back(word);
  const size_t colon = word.find(':');
  const bool follows_user = word_before == "-u" || word_before == "--user";
  if (follows_user && colon != word.npos && end_of_run(word, colon + 1, is_digit) < word.size() && !is_shell_line(word))
    found.push_back(word.substr(colon + 1));
  if (const size_t equals = word.find('='); equals != word.npos && is_setting_name(word.substr(0, equals))) {
    const std::string_view value = word.substr(equals + 1);
    const bool is_whole = word.starts_with('-') || !is_shell_line(value);
    if (is_whole && is_secret_value(secrecy_of(word.substr(0, equals)), value, true)) found.push_back(value);
  }
  return found;
}

}  // namespace
}  // namespace secrets

std::string text_without_secrets(std::string_view text, std::string_view context) {
  using namespace secrets;
  Spans found = secrets_in(text, Syntax::text);
  Values values;
  for (const std::string_view value : found) add_if_distinctive(value, values);
  for (const std::string_view value : secrets_in(context, Syntax::text)) add_if_distinctive(value, values);
  find_repeats(text, values, found);
  return with_hidden(text, std::move(found));
}

std::string code_without_secrets(std::string_view code) {
  return secrets::with_hidden(code, secrets::secrets_in(code, secrets::Syntax::code));
}

std::vector<std::string> without_secrets(std::vector<std::string> words) {
  std::string word_before;
  for (std::string& word : words) {
    std::string cleaned = secrets::with_hidden(word, secrets::secrets_in_word(word, word_before));
    word_before = std::move(word);
    word = std::move(cleaned);
  }
  return words;
}

Json json_without_secrets(Json json) {
  if (json.is_string()) return text_without_secrets(json.get_ref<const std::string&>());
  if (!json.is_structured()) return json;
  for (Json& item : json) item = json_without_secrets(std::move(item));
  return json;
}

void remove_secrets_from_file(const fs::path& path) {
  std::ifstream log(path, std::ios::binary);
  if (!log) throw Error(fmt::format("cannot read {}; check its permissions", path.string()));
  AtomicFile cleaned(path);
  // In pieces that end with a line, so that a log of any length takes little memory.
  std::string piece;
  for (std::string line; std::getline(log, line);) {
    piece.append(line).append(log.eof() ? "" : "\n");
    if (piece.size() < kMiB) continue;
    cleaned.write(text_without_secrets(piece));
    piece.clear();
  }
  cleaned.write(text_without_secrets(piece));
  cleaned.commit();
}

void remember_secrets(const std::vector<std::string>& command) {
  using namespace secrets;
  Values values;
  std::string_view word_before;
  for (const std::string& word : command) {
    for (const std::string_view value : secrets_in_word(word, word_before)) {
      // The value of a plain --key may well be a metric's name.
      if (secrecy_of(word_before) != Secrecy::key || !reads_as_words(value)) add_if_distinctive(value, values);
    }
    word_before = word;
  }
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view variable = *entry;
    const size_t equals = variable.find('=');
    if (equals == variable.npos || variable.starts_with("PWD=")) continue;
    const std::string_view value = variable.substr(equals + 1);
    if (is_secret_value(secrecy_of(variable.substr(0, equals)), value)) add_if_distinctive(value, values);
  }
  remembered().merge(values);
}

}  // namespace torchpulse
