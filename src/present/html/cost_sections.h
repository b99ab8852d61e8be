#pragma once

#include "analysis/ops.h"
#include "present/html/markup.h"
#include "store/run.h"

namespace torchpulse::html {

// The costliest lines, kernels, layers and operators, where the run has them.
Html cost_sections(const Rank& rank, const std::optional<OpsProfile>& ops);

}  // namespace torchpulse::html
