#include "cli/file_guard.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "launch/paths.h"

namespace torchpulse {
namespace {

bool user_agrees(const char* question) {
  write_all(STDERR_FILENO, fmt::format("{} [y/N] ", question));
  std::string answer;
  for (char c = 0; read(STDIN_FILENO, &c, 1) == 1 && c != '\n';) answer += c;
  return lower_case(answer) == "y" || lower_case(answer) == "yes";
}

std::string changes_text(const std::vector<FileChange>& changes, bool complete) {
  constexpr size_t kMostLines = 40;
  std::string text = changes.empty() ? "Nothing changed in the working folder.\n"
                                     : "These really changed in the working folder while the script ran:\n";
  for (size_t i = 0; i < std::min(changes.size(), kMostLines); ++i) {
    text += fmt::format("  {}  {}\n", changes[i].kind, printable(changes[i].path));
  }
  if (changes.size() > kMostLines) text += fmt::format("  and {} more\n", changes.size() - kMostLines);
  if (!complete) text += "The folder is so large that only its upper levels were compared.\n";
  return text;
}

}  // namespace

FileGuard::FileGuard() : protection_(choose_protection()) {
  if (protection_.level != ProtectionLevel::none) return;
  announce();
  const bool can_ask = isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
  if (can_ask && !protection_.requested && !user_agrees("Run the script all the same?")) {
    throw Error("nothing was run; to go on without this question, set TORCHPULSE_PROTECTION=none");
  }
}

FileGuard::~FileGuard() {
  try {
    finish();
  } catch (const std::exception&) {
    // The error that is on its way out matters more.
  }
}

void FileGuard::add_cache(const std::string& variable, const fs::path& folder) {
  protection_.caches.environment[variable] = protection_.caches.folders.emplace_back(real_path(folder)).string();
}

void FileGuard::announce() {
  if (!announced_) write_all(STDERR_FILENO, printable(protection_.description()) + '\n');
  announced_ = true;
}

void FileGuard::start(std::vector<fs::path> own_folders) {
  if (protection_.level != ProtectionLevel::none) return;
  for (fs::path& folder : own_folders) folder = real_path(folder);
  own_folders.insert(own_folders.end(), protection_.caches.folders.begin(), protection_.caches.folders.end());
  before_.emplace(real_path("."), std::move(own_folders));
}

Json FileGuard::finish() {
  Json json = protection_json(protection_);
  json["changes"] = nullptr;
  if (!before_) return json;
  const std::vector<FileChange> changes = before_->changes();
  write_all(STDERR_FILENO, changes_text(changes, before_->complete()));
  json["changes"] = Json::array();
  for (const FileChange& change : changes) json["changes"].push_back({{"path", change.path}, {"kind", change.kind}});
  json["changes_complete"] = before_->complete();
  before_.reset();
  return json;
}

}  // namespace torchpulse
