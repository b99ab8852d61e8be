#pragma once

#include "analysis/gpu_account.h"
#include "present/html/markup.h"

namespace torchpulse::html {

// One step of a close look: the host's phases and operators above the GPU's kernels. Nothing if none is stored.
Html step_picture(const Rank& rank, bool is_estimate);

// Each layer under the one that holds it, as wide as its share of the GPU's time.
Html layer_icicle(const GpuAccount& gpu);

}  // namespace torchpulse::html
