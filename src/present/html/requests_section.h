#pragma once

#include "analysis/report.h"
#include "present/html/markup.h"

namespace torchpulse::html {

// Nothing without requests.
Html requests_section(const Report& report);

}  // namespace torchpulse::html
