#pragma once

#include "analysis/report.h"
#include "present/html/markup.h"

namespace torchpulse::html {

// Nothing for a run of one segment.
Html segments_section(const Report& report);

}  // namespace torchpulse::html
