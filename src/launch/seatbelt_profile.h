#pragma once

#include <vector>

#include "base/files.h"

namespace torchpulse {

// A macOS sandbox profile that allows everything but changes to files outside /dev and the canonical `writable`.
std::string seatbelt_profile(const std::vector<fs::path>& writable);

}  // namespace torchpulse
