// Secrets that show by the name that they are given.
#pragma once

#include "base/secrets/span.h"
#include "base/secrets/tokens.h"

namespace torchpulse::secrets {

// Also inside literals and comments, which may hold JSON, a header or a shell's line.
void find_by_name(std::string_view text, Syntax syntax, Spans& found);

}  // namespace torchpulse::secrets
