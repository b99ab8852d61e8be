// Memory for the series of a very long run, which would not fit in a small machine: 10 million steps are 1.4 GB.
//
// Large blocks are ordinary memory up to a budget. Beyond it, each is a mapping of an unnamed temporary file, and a
// thread keeps handing its pages back to the system, which caches them only as far as it has room. Code that uses such
// a block sees no difference. src/cli/allocation.cpp sends every large `new` of the executable here.
#pragma once

#include <cstddef>

namespace torchpulse {

constexpr size_t kLargeBlockBytes = size_t{8} << 20;

// Null if the system gives no memory, or too many blocks are in use.
void* allocate_large_block(size_t bytes) noexcept;

// False, quickly, for a pointer that allocate_large_block() did not give.
bool free_large_block(void* pointer) noexcept;

}  // namespace torchpulse
