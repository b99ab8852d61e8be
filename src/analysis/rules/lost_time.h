// How the rules about time turn what a step loses into a gain and a severity. Times are nanoseconds a step.
#pragma once

#include <optional>

#include "analysis/finding.h"
#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

// The part of `host_time` whose removal shortens the step: no step is shorter than the GPU's own work.
double recoverable(const RuleInput& input, double host_time);

// A finding with severity, weight and speed-up, or nothing if the loss is slight or the run too short to tell.
std::optional<Finding> time_finding(const RuleInput& input, double lost);

// What one wait costs when the GPU has nothing left to do.
double round_trip(const RuleInput& input);

// From so many reads a step, the remedy replaces their loop too.
constexpr double kReadsOfALoop = 8;

// What reads of GPU values, and copies to the GPU, cost. The wait for a GPU that is busy is no loss.
double lost_to_reads(const RuleInput& input);
double lost_to_copies(const RuleInput& input);

// Whether each pass over the loader gets new workers.
bool restarts_workers(const LoaderNote& loader);

// The epochs whose DataLoader had to start its workers again.
struct Restarts {
  int64_t count = 0;
  double time = 0;  // beyond that of an ordinary batch
};
Restarts worker_restarts(const RuleInput& input);

}  // namespace torchpulse::rules
