// The GPU time of a kernel: a fixed part, and its arithmetic or its memory traffic, whichever takes longer.
#pragma once

#include <string_view>

#include "device/tensors.h"

namespace simulated_mac {

// Matrix products and convolutions. They are the ones that count as MPSGraph's, and whose arithmetic is counted.
bool is_product(std::string_view name);
int64_t kernel_cost_ns(std::string_view name, const std::vector<at::Tensor>& inputs,
                       const std::vector<at::Tensor>& outputs);

}  // namespace simulated_mac
