#include "tune/secret_mask.h"

#include <fstream>

#include "base/files.h"
#include "record/run_info.h"

namespace torchpulse::tune {
namespace {

constexpr std::string_view kHidden = "***";
// A shorter value, as in --key 1, would also match ordinary words and numbers.
constexpr size_t kShortestSecret = 5;

// The parts of `word` that stand as kHidden in `masked`.
std::vector<std::string> hidden_parts(std::string_view word, std::string_view masked) {
  std::vector<std::string> parts;
  for (size_t mark = masked.find(kHidden); mark <= word.size(); mark = masked.find(kHidden)) {
    word.remove_prefix(mark);
    masked.remove_prefix(mark + kHidden.size());
    const std::string_view following = masked.substr(0, masked.find(kHidden));
    const size_t end = following.size() == masked.size() ? word.rfind(following) : word.find(following);
    if (end == std::string_view::npos) break;
    parts.emplace_back(word.substr(0, end));
    word.remove_prefix(end);
  }
  return parts;
}

}  // namespace

SecretMask::SecretMask(const std::vector<std::string>& command) {
  const std::vector<std::string> masked = without_secrets(command);
  for (size_t i = 0; i < command.size(); ++i) {
    for (std::string& part : hidden_parts(command[i], masked[i])) {
      if (part.size() >= kShortestSecret) secrets_.push_back(std::move(part));
    }
  }
}

std::string SecretMask::text(std::string text) const {
  for (const std::string& secret : secrets_) {
    for (size_t at = text.find(secret); at != std::string::npos; at = text.find(secret, at + kHidden.size())) {
      text.replace(at, secret.size(), kHidden);
    }
  }
  return without_secrets({std::move(text)}).front();
}

void SecretMask::apply(Measurement& measurement) const {
  measurement.detail = text(measurement.detail);
  for (std::string& warning : measurement.warnings) warning = text(warning);
  for (SettingStatus& status : measurement.statuses) status.reason = text(status.reason);
}

void SecretMask::apply(const fs::path& log) const {
  std::ifstream lines(log, std::ios::binary);
  std::string masked;
  for (std::string line; std::getline(lines, line);) masked += text(line) + '\n';
  write_file(log, masked);
}

}  // namespace torchpulse::tune
