#pragma once

#include "analysis/report.h"

namespace torchpulse {

// Sets the report's account, its verdict and `healthy`, from the rest of it.
void add_verdict(const Run& run, Report& report);

}  // namespace torchpulse
