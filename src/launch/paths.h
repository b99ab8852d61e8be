#pragma once

#include <algorithm>

#include "base/process.h"

namespace torchpulse {

// Whether `path` is `folder` or lies below it. Both are canonical.
inline bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// Absolute, without links and without a last slash. It need not exist.
inline fs::path real_path(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error).lexically_normal();
  fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) real = absolute;
  return real.has_filename() ? real : real.parent_path();
}

// Up to `most` entries, in no order. Empty if the folder cannot be read.
inline std::vector<fs::path> entries_of(const fs::path& folder, size_t most) {
  std::vector<fs::path> entries;
  std::error_code error;
  fs::directory_iterator entry(folder, error);
  for (; !error && entry != fs::directory_iterator() && entries.size() < most; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

inline fs::path users_temporary_folder() { return real_path(environment_variable("TMPDIR").value_or("/tmp")); }

}  // namespace torchpulse
