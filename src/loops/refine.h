#pragma once

#include "loops/mark_log.h"
#include "loops/step_rule.h"

namespace torchpulse::loops {

// A segment's first marks are searched for a better rule, up to so many.
constexpr uint64_t kMarksToRefine = 4096;

// A better rule for a segment whose marks show that its anchor acts several times in a step, or none.
std::optional<StepRule> refine_rule(const MarkLog& log, MarkRange segment, const StepRule& rule);

}  // namespace torchpulse::loops
