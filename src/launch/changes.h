// What a command changed in a folder, for a machine whose kernel cannot prevent it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "base/files.h"

namespace torchpulse {

struct FileChange {
  std::string path;  // relative to the folder
  std::string kind;  // "created", "changed" or "deleted"
};

class FolderSnapshot {
 public:
  // Shallow entries come first, so that a large dataset cannot crowd out the files beside it.
  static constexpr size_t kMostEntries = 200'000;

  // What lies in the `ignored` canonical folders, and this process's own output, is left out.
  FolderSnapshot(fs::path folder, std::vector<fs::path> ignored);

  // Since the snapshot, in the order of their paths. A folder that was created or deleted stands for its content.
  std::vector<FileChange> changes() const;
  // False if the folder has more than kMostEntries, and changes to the others are missed.
  bool complete() const { return complete_; }

 private:
  using State = std::array<int64_t, 4>;
  using Listing = std::map<std::string, State>;

  Listing list(const fs::path& relative) const;

  fs::path folder_;
  std::vector<fs::path> ignored_;
  std::map<fs::path, Listing> listings_;  // of each folder that was listed whole, by its relative path
  bool complete_ = true;
};

}  // namespace torchpulse
