#pragma once

#include <string>

#include "launch/worker.h"

namespace torchpulse::bench {

struct Timing {
  double seconds = 0;  // of one run of the work: the median over the rounds
  double spread = 0;   // between the quartiles of the rounds, as a share of the median
  std::string error;

  bool ok() const { return error.empty(); }
};

// Sets up the work, runs it once to warm up, then times it in rounds for about `budget_s`: at least one run.
// The rounds are long enough that the one wait for the GPU in each counts little.
Timing time_work(const Ask& ask, const std::string& work, const Json& arguments, double budget_s);

}  // namespace torchpulse::bench
