#pragma once

#include "base/files.h"

namespace torchpulse {

// Records a run in `folder` from a file of kept events, as the present release reads them. It has no sensor readings
// and no exit status. Throws Error, leaving no run behind, if the file is not one of events.
void replay_events(const fs::path& file, const fs::path& folder);

}  // namespace torchpulse
