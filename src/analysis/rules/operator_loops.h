// Python loops within a step that call many small operators. Times are nanoseconds a step.
#pragma once

#include "analysis/rules/host_time.h"
#include "analysis/rules/source_clues.h"

namespace torchpulse::rules {

struct OperatorLoop {
  Location start;
  LoopOver over = LoopOver::unknown;
  double time = 0;         // of its lines
  double python_time = 0;  // the part of that with Python's lock
  double reading = 0;      // in its reads of GPU values
  double backward = 0;     // the part of the backward pass that it seems to cause
  int64_t samples = 0;

  double all() const { return time + reading + backward; }
};

// The costliest that is neither the training loop nor evidently one over layers or time steps.
std::optional<OperatorLoop> costliest_operator_loop(const RuleInput& input, const HostTime& host);

// Whether the line is in the function that has the training loop, or that makes the backward pass.
bool is_in_step_function(const RuleInput& input, const Location& location);

}  // namespace torchpulse::rules
