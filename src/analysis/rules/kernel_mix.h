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

// Shares of the kernels' time, told by their names.
struct KernelMix {
  double products = 0;  // matrix products, convolutions and fused attention
  double softmax = 0;   // without a loss's log-softmax
};
// Only the first kernels of a look are stored. Absent unless those span a whole step.
std::optional<KernelMix> kernel_mix(const Rank& rank);

}  // namespace torchpulse::rules
