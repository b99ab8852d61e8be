// A user namespace maps only our own user and group, and its overlays cannot copy a file or folder of any other. Both
// functions must be called before entering one, where all the others look alike.
#pragma once

#include <set>

#include "launch/confine.h"

namespace torchpulse {

// A file or folder near the top of `folder` that we may change and that such an overlay cannot copy.
std::optional<fs::path> find_uncopyable(const fs::path& folder);

// Folders in which the command is likely to write: the working, home and temporary folders, those that its words and
// environment name, and ours within a few levels of "/". An overlay is given their parents ready-made, since
// /scratch/users/me is writable only if /scratch/users need not be copied.
std::set<fs::path> likely_written_folders(const std::vector<std::string>& words);

}  // namespace torchpulse
