// The runs that the live pages offer. An address names one by its id, so no request can choose a file.
#pragma once

#include <map>

#include "base/files.h"

namespace torchpulse::live {

std::string run_id(const fs::path& folder);

// Changes whenever the run's files do.
std::string run_stamp(const fs::path& folder);

class RunShelf {
 public:
  // `parent` holds the project's runs.
  explicit RunShelf(const fs::path& parent);

  // It stays on the shelf.
  void add(const fs::path& folder);
  // Looks for the runs in `parent`, and for those that this user is recording anywhere. Those stay once they end.
  void refresh();

  // As of the last refresh(), the newest first.
  const std::vector<fs::path>& runs() const { return runs_; }
  // The newest that belongs to the project: it lies within the folder above `parent`.
  std::optional<fs::path> latest() const;
  std::optional<fs::path> find(std::string_view id) const;

 private:
  fs::path parent_, project_;
  std::map<fs::path, int64_t> starts_;  // of the runs known; 0 until it could be read
  std::vector<fs::path> runs_;
};

}  // namespace torchpulse::live
