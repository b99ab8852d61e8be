#pragma once

#include "analysis/report.h"
#include "base/terminal.h"

namespace torchpulse {

// A table of a run's segments, at most `columns` wide, that stays short however many there are.
std::string segments_text(const Report& report, const Terminal& terminal, int columns);

}  // namespace torchpulse
