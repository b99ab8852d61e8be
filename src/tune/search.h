// The search for faster settings: each candidate is tried on top of the best so far, in a duel inside a running
// process where it can be switched, and else in a fresh one. Then the winner is confirmed.
#pragma once

#include "tune/baseline_error.h"
#include "tune/lab.h"

namespace torchpulse::tune {

struct SearchOptions {
  std::set<std::string> skipped;  // settings that are not to be tried
  double reserve_s = 0;           // of the budget, for what follows the search
  std::function<void(const Trial&)> on_verdict = [](const Trial&) {};
};

// Throws BaselineError.
Result search(Lab& lab, const SearchOptions& options);

}  // namespace torchpulse::tune
