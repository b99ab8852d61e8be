// Our settings in the user's pyproject.toml.
#pragma once

#include <vector>

#include "base/files.h"

namespace torchpulse {

struct ProjectFile {
  std::vector<std::string> ignored_findings;  // `ignore` under [tool.torchpulse]
  std::string complaint;                      // what is wrong with our part of the file, or empty
};

// Of the nearest pyproject.toml, from `folder` upwards, that has a [tool.torchpulse].
ProjectFile read_project_file(const fs::path& folder);

}  // namespace torchpulse
