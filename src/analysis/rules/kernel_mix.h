// What the kernels of the close looks were. Times are nanoseconds.
#pragma once

#include <optional>

#include "store/run.h"

namespace torchpulse::rules {

struct KernelsOfStep {
  double count = 0;
  double mean_time = 0;
};
std::optional<KernelsOfStep> kernels_of_step(const Rank& rank);

// The GPU's time a step in kernels that do next to nothing. 0 unless most kernels are such.
double time_in_tiny_kernels(const Rank& rank);

// The share of the GPU's time in matrix products, convolutions and fused attention.
std::optional<double> share_in_products(const Rank& rank);

}  // namespace torchpulse::rules
