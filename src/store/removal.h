// Deletes runs. Only files that torchpulse wrote are deleted, and a folder only once it is empty.
#pragma once

#include "base/files.h"

namespace torchpulse {

// Throws Error, saying why, if `folder` is not a run or may still be being recorded.
void require_removable(const fs::path& folder);

// False if the folder stays, because it holds other files too. Throws Error as above, or if a file cannot be deleted.
bool remove_run(const fs::path& folder);

}  // namespace torchpulse
