#pragma once

#include <map>
#include <vector>

#include "base/files.h"

namespace torchpulse {

// The type of file system at each mount point.
using MountTable = std::map<fs::path, std::string>;

// From the text of /proc/self/mountinfo. Of several mounts at one point, the last is kept.
MountTable parse_mount_table(std::string_view text);

// The mount points below `folder` that have no other between them and it.
std::vector<fs::path> mounts_directly_below(const MountTable& table, const fs::path& folder);

}  // namespace torchpulse
