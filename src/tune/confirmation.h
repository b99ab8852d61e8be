// The last word on the best settings: they and the script as it is take turns in fresh processes.
#pragma once

#include "tune/standings.h"

namespace torchpulse::tune {

constexpr size_t kLeastConfirmingPairs = 2, kMostConfirmingPairs = 5;

struct Confirmation {
  Gain gain;
  bool is_fresh = false;  // by a process that had no part in choosing the settings
};

size_t confirming_pairs(Standings& standings, const Trial& winner);

// The best may change on the way, down to the baseline. The interval of what remains lies above 1.
Confirmation confirm(Lab& lab, Standings& standings, double reserve_s);

}  // namespace torchpulse::tune
