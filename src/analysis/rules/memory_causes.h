// Causes of high memory that have a finding of their own, and that `out-of-memory` also names.
#pragma once

#include "analysis/finding.h"
#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

// graph_kept.cpp. True if such graphs were alive when memory ran out.
bool kept_graphs_filled_memory(const RuleInput& input);
std::string no_grad_advice(const RuleInput& input);

// fragmentation.cpp
bool fragments_filled_memory(const RuleInput& input);
std::string fragmentation_advice(const RuleInput& input);

}  // namespace torchpulse::rules
