#pragma once

#include "launch/protection.h"

namespace torchpulse {

// From this process's environment. A variable may name a whole disk that also holds the user's work, so a folder is
// listed only if it is known to be nothing but a cache.
Caches find_caches();

}  // namespace torchpulse
