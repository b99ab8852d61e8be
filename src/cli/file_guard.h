#pragma once

#include "launch/changes.h"
#include "launch/protection.h"

namespace torchpulse {

// What a verb that runs trials tells the user about their files, before the first trial and after the last.
class FileGuard {
 public:
  // Chooses the protection. Where the kernel gives none, it says so, and asks if there is a terminal. Throws Error if
  // the user declines.
  FileGuard();
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;
  // Lists the changes, if finish() has not.
  ~FileGuard();

  const Protection& protection() const { return protection_; }
  // Lets trials really write in the folder, and names it in their environment.
  void add_cache(const std::string& variable, const fs::path& folder);
  // Prints the protection on stderr, unless that has been done.
  void announce();
  // Call it before the first trial. `own_folders` are those that the verb itself writes in.
  void start(std::vector<fs::path> own_folders = {});
  // Without the kernel's protection, lists on stderr what changed in the working folder. Returns the value of the JSON
  // key "protection".
  Json finish();

 private:
  Protection protection_;
  bool announced_ = false;
  std::optional<FolderSnapshot> before_;
};

}  // namespace torchpulse
