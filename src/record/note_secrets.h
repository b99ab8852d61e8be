#pragma once

#include "store/run.h"

namespace torchpulse {

// With each secret in its texts and its source lines as "***". Pass every note through this before it is written.
Note without_secrets(Note note);

}  // namespace torchpulse
