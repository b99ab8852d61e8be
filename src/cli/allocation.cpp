// The executable's `new` and `delete`; see base/large_blocks.h. The library's other forms call these.
#include <cstdlib>
#include <new>

#include "base/large_blocks.h"

// A sanitizer brings its own, and they must stay in pairs.
#ifndef TORCHPULSE_SANITIZED

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* pointer = bytes >= torchpulse::kLargeBlockBytes ? torchpulse::allocate_large_block(bytes) : nullptr;
  if (!pointer) pointer = std::malloc(bytes == 0 ? 1 : bytes);
  if (!pointer) throw std::bad_alloc();
  return pointer;
}

[[gnu::noinline]] void operator delete(void* pointer) noexcept {
  if (!torchpulse::free_large_block(pointer)) std::free(pointer);
}

[[gnu::noinline]] void operator delete(void* pointer, std::size_t /*bytes*/) noexcept { operator delete(pointer); }

#endif
