#include "launch/changes.h"

#include <sys/stat.h>

#include <deque>

#include "base/clock.h"
#include "launch/paths.h"

namespace torchpulse {
namespace {

// Any write, and any change of attributes, moves this time, and no call can set it back.
int64_t change_time_ns(const struct stat& status) {
#ifdef __APPLE__
  const timespec time = status.st_ctimespec;
#else
  const timespec time = status.st_ctim;
#endif
  return time.tv_sec * kSecond + time.tv_nsec;
}

bool is_own_output(const struct stat& status) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat own {};
    if (fstat(stream, &own) == 0 && own.st_dev == status.st_dev && own.st_ino == status.st_ino) return true;
  }
  return false;
}

}  // namespace

FolderSnapshot::FolderSnapshot(fs::path folder, std::vector<fs::path> ignored)
    : folder_(std::move(folder)), ignored_(std::move(ignored)) {
  size_t entries = 0;
  for (std::deque<fs::path> waiting = {""}; !waiting.empty() && complete_; waiting.pop_front()) {
    Listing listing = list(waiting.front());
    entries += listing.size();
    complete_ = entries < kMostEntries;
    if (!complete_) break;
    for (const auto& [name, state] : listing) {
      if (S_ISDIR(state[0])) waiting.push_back(waiting.front() / name);
    }
    listings_[waiting.front()] = std::move(listing);
  }
}

FolderSnapshot::Listing FolderSnapshot::list(const fs::path& relative) const {
  Listing listing;
  for (const fs::path& path : entries_of(folder_ / relative, kMostEntries)) {
    struct stat status {};
    if (std::count(ignored_.begin(), ignored_.end(), path) > 0 || lstat(path.c_str(), &status) != 0) continue;
    if (is_own_output(status)) continue;
    // A folder's size and times only echo the changes in it.
    listing[path.filename().string()] =
        S_ISDIR(status.st_mode)
            ? State{status.st_mode}
            : State{status.st_mode, status.st_size, change_time_ns(status), static_cast<int64_t>(status.st_ino)};
  }
  return listing;
}

std::vector<FileChange> FolderSnapshot::changes() const {
  std::vector<FileChange> changes;
  for (const auto& [relative, before] : listings_) {
    std::error_code ignored;
    if (!fs::is_directory(folder_ / relative, ignored)) continue;
    const Listing after = list(relative);
    for (const auto& [name, state] : before) {
      const auto now = after.find(name);
      if (now == after.end()) {
        changes.push_back({relative / name, "deleted"});
      } else if (now->second != state) {
        changes.push_back({relative / name, "changed"});
      }
    }
    for (const auto& [name, state] : after) {
      if (!before.contains(name)) changes.push_back({relative / name, "created"});
    }
  }
  std::sort(changes.begin(), changes.end(), [](const FileChange& a, const FileChange& b) { return a.path < b.path; });
  return changes;
}

}  // namespace torchpulse
