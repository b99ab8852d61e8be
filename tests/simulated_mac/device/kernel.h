// Runs any operator that has a CPU kernel on `mps` tensors.
//
// An operator must return its results before they are computed. So the first call with a signature (shapes, strides,
// types and integer arguments) computes at once and notes the results' layout; later ones only allocate and encode.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "device/tensors.h"

namespace simulated_mac {

void run_on_gpu(const c10::OperatorHandle& op, Values& stack);
// Waits for the GPU, and takes none of its time.
void run_on_cpu(const c10::OperatorHandle& op, Values& stack);

}  // namespace simulated_mac
