#include "base/secrets/names.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/secrets/forms.h"
#include "base/text.h"
#include "base/words.h"

namespace torchpulse::secrets {
namespace {

constexpr size_t kLongestName = 80, kShortestAmbiguousSecret = 8;

// These also count at the end of a longer word, as in PGPASSWORD.
constexpr std::string_view kSecretEndings[] = {
    "password",  "passwd",    "passphrase", "passcode",  "secret",      "credential", "credentials", "apikey",
    "accesskey", "secretkey", "privatekey", "authtoken", "accesstoken", "apitoken",   "hftoken",     "authorization"};
constexpr std::string_view kSecretWords = "passwords secrets creds cookie cookies bearer jwt pw";
constexpr std::string_view kTokenWords = "token auth pwd sig signature sas pat";
// These leave the meaning of the words before them as it is.
constexpr std::string_view kSuffixWords = "value str string b base hash prod dev test staging old default";
// What a key, a token or a pass is for, if it opens something...
constexpr std::string_view kOpeningWords =
    "api access auth secret private hf huggingface hub wandb openai anthropic aws azure github gh gitlab slack "
    "telegram bot bearer refresh session security client license service account app subscription signing encryption "
    "master oauth sas db database smtp mail ftp proxy admin root user login";
// ...and if it does not.
constexpr std::string_view kOrdinaryWords =
    "pad padding eos bos eot eod unk sep cls mask special start end stop next prev last first max min per num new "
    "class image audio video text label sort cache metric monitor input output target state dict primary partition "
    "group lookup hash dispatch rng prng random obs feature column prompt placeholder instance initializer";
constexpr std::string_view kPassesOverData =
    "forward backward fwd bwd one two single double multi second low high band train eval val test";

// Such as 0.25 and 1.5e-3.
bool is_fraction(std::string_view value) {
  const size_t point = end_of_run(value, 0, is_digit);
  return point < value.size() && value[point] == '.' &&
         value.find_first_not_of("0123456789e-", point + 1) == value.npos;
}

bool is_secret_word(const std::string& word) {
  return has_word(kSecretWords, word) || std::any_of(std::begin(kSecretEndings), std::end(kSecretEndings),
                                                     [&word](std::string_view end) { return word.ends_with(end); });
}

// It stands for a value that comes from elsewhere: $TOKEN, {token}, %s, <token>.
bool is_placeholder(std::string_view value) {
  const auto in_name = [](char letter) { return is_upper(letter) || letter == '_'; };
  if (value.starts_with("${") || value.starts_with("$(")) return true;
  if (value.starts_with('$')) return end_of_run(value, 1, in_name) == value.size();
  if (value.starts_with('{')) return value.ends_with('}') && value.find_first_of("\"'") == value.npos;
  return value == "%s" || value == "***" || value == "..." || (value.starts_with('<') && value.ends_with('>'));
}

}  // namespace

Secrecy secrecy_of(std::string_view name) {
  if (name.size() < 2 || name.size() > kLongestName) return Secrecy::none;
  std::vector<std::string> words = name_words(name);
  while (!words.empty() && (is_digit(words.back()[0]) || has_word(kSuffixWords, words.back()))) words.pop_back();
  const auto before_last = [&words] { return words.size() < 2 ? std::string() : words[words.size() - 2]; };
  if (!words.empty() && words.back() == "id" && before_last() == "key") words.pop_back();
  if (words.empty()) return Secrecy::none;

  const std::string& last = words.back();
  if (is_secret_word(last)) return Secrecy::certain;
  if (has_word("keys tokens", last) && has_word("api access secret auth", before_last())) return Secrecy::certain;
  const bool is_token = has_word(kTokenWords, last) || last.ends_with("token");
  if (!is_token && last != "key" && last != "pass") return Secrecy::none;
  if (has_word(kOpeningWords, before_last())) return Secrecy::certain;
  if (has_word(kOrdinaryWords, before_last())) return Secrecy::none;
  if (last == "pass" && words.size() > 1)
    return has_word(kPassesOverData, before_last()) ? Secrecy::none : Secrecy::key;
  return last == "key" ? Secrecy::key : Secrecy::token;
}

bool is_secret_value(Secrecy secrecy, std::string_view value, bool as_setting) {
  if (secrecy == Secrecy::none || value.empty() || is_placeholder(value)) return false;
  if (value.size() <= 5 && has_word("true false none null", lower_case(value))) return false;
  if (secrecy == Secrecy::certain) return true;
  const bool is_small_number = value.size() <= 5 && end_of_run(value, 0, is_digit) == value.size();
  const bool is_path = is_one_of(value[0], "/.~") && reads_as_words(value);
  if (is_small_number || is_fraction(value) || is_path) return false;
  if (as_setting) return true;
  const bool is_long = value.size() >= kShortestAmbiguousSecret;
  if (is_long && !reads_as_words(value)) return true;
  if (secrecy == Secrecy::key || !is_alnum(value[0]) || value.find(' ') != value.npos) return false;
  return is_long || std::any_of(value.begin(), value.end(), is_digit);
}

}  // namespace torchpulse::secrets
