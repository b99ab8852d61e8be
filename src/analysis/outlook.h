// Progress and time left.
#pragma once

#include "base/json_fwd.h"
#include "store/progress.h"
#include "store/run.h"

namespace torchpulse {

// Of the loop that ran last. `rank` may be a partial load, but no view. Only a running run has time left.
std::optional<Outlook> outlook_of(const Rank& rank, Status status);

// "of 5,000", "of at most 5,000"
std::string total_words(const Outlook& outlook);
// "3 min left", "up to 3 min left"; empty if that is not known.
std::string time_left_words(const Outlook& outlook);

// Null without one.
Json outlook_json(const std::optional<Outlook>& outlook);

}  // namespace torchpulse
