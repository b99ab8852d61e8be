#include <sys/stat.h>

#include <deque>

#include "launch/ownership.h"
#include "launch/paths.h"

namespace torchpulse {
namespace {

bool is_ours(const struct stat& status) { return status.st_uid == geteuid() && status.st_gid == getegid(); }

bool may_write(const fs::path& path) { return access(path.c_str(), W_OK) == 0; }

// The nearest folder that exists, for a path that may name a file or something yet to be made.
fs::path existing_folder(const fs::path& path) {
  std::error_code ignored;
  fs::path folder = real_path(path);
  while (folder.has_relative_path() && !fs::is_directory(folder, ignored)) folder = folder.parent_path();
  return folder;
}

void add_named_folder(const std::string& word, std::set<fs::path>& folders) {
  const std::string value = word.substr(word.find('=') + 1);
  if (value.find('/') == value.npos || value.find(':') != value.npos) return;
  const fs::path folder = existing_folder(value);
  if (may_write(folder)) folders.insert(folder);
}

// The search is bounded, and goes only through folders that are not ours.
void add_own_folders_below(const fs::path& top, std::set<fs::path>& folders) {
  constexpr size_t kMostEntries = 300;
  const std::string user = environment_variable("USER").value_or("");
  size_t seen = 0;
  for (std::deque<fs::path> waiting = {top}; !waiting.empty() && seen < kMostEntries; waiting.pop_front()) {
    std::vector<fs::path> entries = entries_of(waiting.front(), kMostEntries - seen);
    if (!user.empty()) entries.push_back(waiting.front() / user);
    seen += entries.size();
    for (const fs::path& entry : entries) {
      struct stat status {};
      if (lstat(entry.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) continue;
      if (may_write(entry)) folders.insert(entry);
      if (!is_ours(status)) waiting.push_back(entry);
    }
  }
}

}  // namespace

std::optional<fs::path> find_uncopyable(const fs::path& folder) {
  constexpr size_t kMostEntries = 2000, kMostOfOneFolder = 200;
  size_t seen = 0;
  for (std::deque<fs::path> waiting = {folder}; !waiting.empty() && seen < kMostEntries; waiting.pop_front()) {
    for (const fs::path& entry : entries_of(waiting.front(), kMostOfOneFolder)) {
      ++seen;
      struct stat status {};
      if (lstat(entry.c_str(), &status) != 0 || S_ISLNK(status.st_mode)) continue;
      if (!is_ours(status) && may_write(entry)) return entry;
      if (S_ISDIR(status.st_mode)) waiting.push_back(entry);
    }
  }
  return std::nullopt;
}

std::set<fs::path> likely_written_folders(const std::vector<std::string>& words) {
  std::set<fs::path> folders = {real_path("."), users_temporary_folder()};
  for (const std::string& word : words) add_named_folder(word, folders);
  for (char** entry = environ; *entry; ++entry) add_named_folder(*entry, folders);
  for (const fs::path& link : entries_of(".", 2000)) {
    std::error_code ignored;
    if (fs::is_symlink(link, ignored)) add_named_folder(link.string(), folders);
  }
  const std::set<fs::path> system = {"/dev", "/etc", "/proc", "/sys", "/tmp", "/usr"};
  for (const fs::path& top : entries_of("/", 200)) {
    std::error_code ignored;
    if (!system.contains(top) && !fs::is_symlink(top, ignored)) add_own_folders_below(top, folders);
  }
  return folders;
}

}  // namespace torchpulse
