// What the times of two runs are divided by, so that they are of the same work.
#pragma once

#include "analysis/compare_costs.h"
#include "analysis/report.h"

namespace torchpulse::compare {

struct Work {
  std::string unit;  // "step", "sample", "token" or "request"
  Costs a, b;
  std::vector<std::string> caveats;
};

// `a` and `b` are the whole runs.
Work work_of(const Run& a, const Report& report_a, const Run& b, const Report& report_b);

}  // namespace torchpulse::compare
