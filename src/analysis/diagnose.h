#pragma once

#include "analysis/finding.h"
#include "analysis/summary.h"

namespace torchpulse {

enum class RuleScope : uint8_t {
  any,
  segment,  // rules on how one loop runs and learns
  process,  // rules on memory, the machine and how the run ended, which need all of its segments
};

// The rules' findings, the most important first. `summaries` has one entry for each of run.ranks.
std::vector<Finding> diagnose(const Run& run, const std::vector<Summary>& summaries, RuleScope scope = RuleScope::any);

bool is_finding_id(std::string_view id);

void sort_by_importance(std::vector<Finding>& findings);

}  // namespace torchpulse
