#pragma once

#include "launch/protection.h"

namespace torchpulse {

// Starts a shell as a trial would be started, and lets it overwrite, delete and create files in a folder of ours.
// Returns the protection as it then proved to be. Throws Error, with a clause that says why, if it did not hold.
Protection prove(Protection protection);

}  // namespace torchpulse
