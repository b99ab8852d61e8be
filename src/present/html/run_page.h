// The parts of a run's page that the live pages use too.
#pragma once

#include "analysis/report.h"
#include "present/html/markup.h"

namespace torchpulse::html {

Html run_body(const Run& whole, const Report& report);
Html status_badge(const RunInfo& info);

}  // namespace torchpulse::html
