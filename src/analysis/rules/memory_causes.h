// Causes of high memory that have a finding of their own, and that other findings must mind.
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

// worker_memory.cpp. The bytes, if a dataset of Python objects makes each worker copy many.
std::optional<int64_t> copied_by_workers(const RuleInput& input);

}  // namespace torchpulse::rules
