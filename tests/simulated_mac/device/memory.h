// The GPU's memory: a caching allocator under MPS's two watermarks.
#pragma once

#include <c10/core/Allocator.h>

namespace simulated_mac {

c10::Allocator* allocator();
// Waits for the GPU.
void empty_cache();
void set_high_watermark(double ratio);
size_t largest_buffer_bytes();

}  // namespace simulated_mac
