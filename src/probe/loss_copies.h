// A CUDA loss is copied to pinned memory without a wait, and is reported once its slot is seen to have changed.
#pragma once

#include "probe/object.h"

namespace torchpulse::probe::loss_copies {

// `slots` is pinned memory for so many floats, or null to let go of it. `current_stream(index)` is PyTorch's, and gives
// the driver's handle; with None, or without NVIDIA's driver, copy() does nothing.
void use(void* slots, size_t count, PyObject* current_stream);
// As CudaCopy::use_kernel().
bool use_kernel();

// Queues the copy of a float32 loss on the current device. False if Python must see to it.
bool copy(const void* tensor, int64_t number);
// The slot for a copy that the caller will queue, or -1 if all are taken.
int64_t reserve(int64_t number);
// Reports what has arrived, and returns how many have not.
size_t harvest();

}  // namespace torchpulse::probe::loss_copies
