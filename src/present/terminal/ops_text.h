#pragma once

#include <string>

#include "analysis/ops.h"
#include "base/terminal.h"

namespace torchpulse {

// The costliest layers and operators, and the model's arithmetic rate, as whole lines.
std::string ops_text(const OpsProfile& profile, const Terminal& terminal);

}  // namespace torchpulse
