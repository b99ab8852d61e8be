// What `run --ops` measured in its short window.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "store/run.h"

namespace torchpulse {

// An operator, or a layer with the operators of its forward and backward passes, without those of its children.
struct OpCost {
  std::string name;
  std::string type;  // a layer's class
  double calls_per_step = 0;
  double ns_per_step = 0;
  double share = 0;                      // of the time of all operators
  std::optional<double> flops_per_step;  // absent if none of its operators is counted
};

struct OpsProfile {
  std::string problem;  // why nothing was measured; the rest is then empty
  int64_t first_step = 0, steps = 0;
  std::vector<OpCost> layers, operators;  // the costliest first
  std::optional<double> flops_per_step;   // of matrix products, convolutions and attention
  std::optional<double> flops_per_s;      // at the speed of the steps outside the window
  std::optional<double> peak_flops_per_s;
  std::string peak_dtype;  // that of most of the model's arithmetic

  std::optional<double> share_of_peak() const;
};

// Nothing for a run without --ops.
std::optional<OpsProfile> ops_profile(const Rank& rank);

Json ops_json(const OpsProfile& profile);

// The steps that the window slowed down, which say nothing of the script's own speed.
struct StepRange {
  int64_t first = 0, last = -1;
  bool holds(int64_t step) const { return first <= step && step <= last; }
};
// Those that `run --ops` or `run --find-nan` slowed down.
StepRange ops_steps(const Rank& rank);

}  // namespace torchpulse
