#pragma once

#include "analysis/report.h"
#include "present/html/markup.h"

namespace torchpulse::html {

// Nothing for a run without steps.
Html account_section(const Report& report);

}  // namespace torchpulse::html
