// What the notes that each cover a span of time say of the steady steps. Times are nanoseconds.
#pragma once

#include <optional>
#include <string_view>

#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

// Of one HiddenCostNote::cause. All is 0 unless it recurs: a short run is easily swayed by one long call.
struct HiddenCost {
  double time = 0, calls = 0;        // in a mean step
  std::optional<Location> location;  // the costliest
};
HiddenCost hidden_cost(const RuleInput& input, std::string_view cause);

// The figures after `cores` are CPU seconds a second.
struct CpuUse {
  int64_t threads = 1;
  std::optional<int64_t> cores;  // that the process may use
  double training_thread = 0, other_threads = 0;
  std::optional<double> workers, training_queued, workers_queued;
  std::optional<Location> location;  // that set the number of threads
};
std::optional<CpuUse> cpu_use(const RuleInput& input);

// Nothing unless the switch was on for most of the time. It is the note that last found it on.
std::optional<SwitchNote> switched_on(const RuleInput& input, std::string_view name);

}  // namespace torchpulse::rules
