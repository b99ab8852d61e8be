#pragma once

#include <vector>

#include "base/files.h"

namespace torchpulse {

// Linux refuses this process, and all that it starts, any write outside `folders`, /dev and /proc. Calls that change a
// file's mode, owner, times or attributes do nothing. Throws Error.
void allow_writes_only_in(const std::vector<fs::path>& folders);

}  // namespace torchpulse
