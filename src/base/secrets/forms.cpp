#include "base/secrets/forms.h"

#include <algorithm>
#include <string>

#include "base/words.h"

namespace torchpulse::secrets {
namespace {

constexpr size_t kLongestWord = 16;
constexpr size_t kShortestRandomRun = 20, kShortestRandomInUrl = 16, kShortestBase64 = 32, kShortestAfterPrefix = 12;

constexpr std::string_view kVendorPrefixes[] = {
    "hf_",   "api_org_", "sk-",   "sk_live_", "sk_test_", "ghp_", "gho_", "ghs_", "ghu_",  "github_pat_", "glpat-",
    "xoxb-", "xoxp-",    "xoxa-", "pypi-",    "npm_",     "AKIA", "ASIA", "AIza", "ya29.", "eyJ",         "wandb_v1_"};

// After these a random string identifies something, and opens nothing.
constexpr std::string_view kIdentifierWords =
    "revision rev ref commit commits sha md hash checksum digest etag fingerprint id uuid run runs job request version "
    "resolve blob tree raw gpu mig";

bool is_pronounceable(const std::string& word) {
  return word.size() >= 3 && word.size() <= kLongestWord && word.find_first_of("aeiouy") != word.npos;
}

// Names such as Wav2Vec2ForCTCWithLMHead change case often too, but most of their letters are in words.
bool is_random(std::string_view run) {
  const auto has = [run](bool (*is_such)(char)) { return std::any_of(run.begin(), run.end(), is_such); };
  if (has(is_digit) + has(is_lower) + has(is_upper) < 2) return false;
  size_t in_words = 0, in_all = 0, numbers = 0;
  const std::vector<std::string> words = name_words(run);
  for (const std::string& word : words) {
    in_all += word.size();
    if (is_pronounceable(word)) in_words += word.size();
    if (is_digit(word[0])) ++numbers;
  }
  return 2 * in_words < in_all || numbers >= 4 || 5 * words.size() > 2 * in_all;
}

template <typename Test>
bool any_run(std::string_view text, Test test) {
  for (size_t start = 0; start < text.size();) {
    const size_t end = end_of_run(text, start, is_alnum);
    if (end > start && test(text.substr(start, end - start))) return true;
    start = end + 1;
  }
  return false;
}

bool has_random_run(std::string_view text, size_t shortest) {
  return any_run(text, [shortest](std::string_view run) { return run.size() >= shortest && is_random(run); });
}

bool is_uuid(std::string_view text) {
  if (text.size() != 36) return false;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool dash = i == 8 || i == 13 || i == 18 || i == 23;
    if (!is_one_of(text[i], dash ? "-" : "0123456789abcdefABCDEF")) return false;
  }
  return true;
}

bool is_base64(std::string_view chunk) {
  const auto count = [chunk](bool (*is_such)(char)) {
    return static_cast<size_t>(std::count_if(chunk.begin(), chunk.end(), is_such));
  };
  return chunk.size() >= kShortestBase64 && 8 * count(is_alnum) >= 7 * chunk.size() &&
         5 * std::min(count(is_lower), count(is_upper)) >= chunk.size() && is_random(chunk);
}

bool follows_identifier_word(std::string_view text, size_t start) {
  constexpr size_t kLookBack = 24;
  const size_t from = start - std::min(start, kLookBack);
  std::vector<std::string> words = name_words(text.substr(from, start - from));
  while (!words.empty() && is_digit(words.back()[0])) words.pop_back();
  return !words.empty() && has_word(kIdentifierWords, words.back());
}

void find_private_keys(std::string_view text, Spans& found) {
  constexpr std::string_view kMark = "PRIVATE KEY-----";
  for (size_t at = text.find(kMark); at != text.npos;) {
    const size_t start = at + kMark.size();
    const size_t end = std::min(text.find("-----END", start), text.size());
    found.push_back(text.substr(start, end - start));
    const size_t closing = text.find(kMark, end);
    at = closing == text.npos ? closing : text.find(kMark, closing + 1);
  }
}

// A password may hold '@' and '/'. A host is told from a user by what follows its colon, which is a port.
std::string_view user_and_password(std::string_view url) {
  const std::string_view authority = url.substr(0, url.find_first_of("/?#"));
  const size_t colon = authority.find(':');
  const bool has_password = colon != authority.npos && !authority.starts_with('[') &&
                            end_of_run(authority, colon + 1, is_digit) < authority.size();
  const size_t at = (has_password ? url : authority).rfind('@');
  return url.substr(0, at == url.npos ? 0 : at);
}

// `url` is what follows "://".
void find_in_url(std::string_view url, Spans& found) {
  const std::string_view login = user_and_password(url);
  found.push_back(login);
  const size_t path = std::min(url.find_first_of("/?#", login.size()), url.size());
  const bool is_webhook = any_word_in(name_words(url.substr(0, url.find('?'))), "hooks webhook webhooks");
  if (is_webhook && path < url.size() && !reads_as_words(url.substr(path))) found.push_back(url.substr(path + 1));
  for (size_t start = path; start < url.size();) {
    const size_t end = end_of_run(url, start, [](char letter) { return !is_one_of(letter, "/?#&=;"); });
    const std::string_view part = url.substr(start, end - start);
    const bool opaque = is_uuid(part) || is_base64(part) || has_random_run(part, kShortestRandomInUrl);
    if (opaque && !follows_identifier_word(url, start)) found.push_back(part);
    start = end + 1;
  }
}

void find_in_urls(std::string_view text, Spans& found) {
  for (size_t at = text.find("://"); at != text.npos;) {
    const size_t start = at + 3;
    // A list of URLs, or one passed to another, is taken one by one.
    at = text.find("://", start);
    const auto in_url = [](char letter) { return !is_space(letter) && !is_one_of(letter, "\"'<>`"); };
    size_t end = end_of_run(text.substr(0, at), start, in_url);
    const bool ends_in_next_scheme = end == at;
    while (ends_in_next_scheme && end > start && is_lower(text[end - 1])) --end;
    while (end > start && is_one_of(text[end - 1], ".,;:)]\\")) --end;
    find_in_url(text.substr(start, end - start), found);
  }
}

// A number after '@', as in val:acc@1, is no host.
bool starts_with_host(std::string_view text) {
  const std::string_view number =
      text.substr(0, end_of_run(text, 0, [](char one) { return is_digit(one) || one == '.'; }));
  return number.empty() || std::count(number.begin(), number.end(), '.') >= 3;
}

// user:password@host, with no scheme before it.
void find_bare_logins(std::string_view text, Spans& found) {
  const auto in_login = [](char letter) { return is_alnum(letter) || is_one_of(letter, "._-:!#$%^&*+"); };
  for (size_t start = 0; start < text.size();) {
    const size_t end = end_of_run(text, start, in_login);
    const std::string_view login = text.substr(start, end - start);
    const size_t colon = login.find(':');
    const bool before_host = end + 1 < text.size() && text[end] == '@' && !text.substr(end).starts_with("@sha256");
    const bool is_pair = colon != login.npos && colon > 0 && login.find(':', colon + 1) == login.npos;
    if (before_host && is_pair && is_letter(login[0]) && starts_with_host(text.substr(end + 1)))
      found.push_back(login.substr(colon + 1));
    start = end + 1;
  }
}

void find_prefixed(std::string_view text, Spans& found) {
  const auto in_token = [](char letter) { return is_alnum(letter) || is_one_of(letter, "_-."); };
  constexpr size_t kJudged = 64;
  for (size_t start = 0; start < text.size(); start = end_of_run(text, start, is_alnum) + 1) {
    for (const std::string_view prefix : kVendorPrefixes) {
      if (text[start] != prefix[0] || !text.substr(start).starts_with(prefix)) continue;
      const std::string_view rest = text.substr(start + prefix.size(), kJudged);
      const std::string_view body = rest.substr(0, end_of_run(rest, 0, in_token));
      const auto is_opaque = [](std::string_view run) {
        return run.size() >= kShortestAfterPrefix && !reads_as_words(run);
      };
      if (!any_run(body, is_opaque)) continue;
      size_t end = end_of_run(text, start, in_token);
      while (text[end - 1] == '.') --end;
      found.push_back(text.substr(start, end - start));
      start = end - 1;
      break;
    }
  }
}

// The random names of files and folders, as in caches, and the symbols of C++ are ordinary text.
void find_random(std::string_view text, Spans& found) {
  const auto in_chunk = [](char letter) { return is_alnum(letter) || is_one_of(letter, "_-+/"); };
  for (size_t start = 0; start < text.size();) {
    const size_t end = end_of_run(text, start, in_chunk);
    const std::string_view chunk = text.substr(start, end - start);
    const bool has_extension = end + 1 < text.size() && text[end] == '.' && is_lower(text[end + 1]);
    if (chunk.size() >= kShortestRandomRun && !has_extension && !chunk.starts_with("_Z")) {
      const bool is_path = chunk.find('/') != chunk.npos;
      const bool opaque =
          is_base64(chunk) || (!is_path && (is_uuid(chunk) || has_random_run(chunk, kShortestRandomRun)));
      if (opaque && !follows_identifier_word(text, start)) found.push_back(chunk);
    }
    start = end + 1;
  }
}

}  // namespace

bool reads_as_words(std::string_view value) {
  constexpr size_t kLongestNumber = 6;
  return !any_run(value, [](std::string_view run) {
    const std::vector<std::string> words = name_words(run);
    size_t numbers = 0;
    for (const std::string& word : words) {
      const bool is_number = is_digit(word[0]);
      if (word.size() > (is_number ? kLongestNumber : kLongestWord)) return true;
      numbers += is_number;
    }
    const bool ends_in_only_number = numbers == 1 && is_digit(run.back());
    return run.size() >= 8 && ((numbers > 0 && !ends_in_only_number) || is_random(run));
  });
}

void find_by_form(std::string_view text, Spans& found) {
  find_private_keys(text, found);
  find_in_urls(text, found);
  find_bare_logins(text, found);
  find_prefixed(text, found);
  find_random(text, found);
}

}  // namespace torchpulse::secrets
