#include "knowledge/shortage.h"

#include <algorithm>
#include <initializer_list>

namespace torchpulse {

Shortage shortage_in(std::string_view error) {
  const auto says = [error](std::initializer_list<std::string_view> phrases) {
    return std::any_of(phrases.begin(), phrases.end(),
                       [error](auto phrase) { return error.find(phrase) != error.npos; });
  };
  if (says({"DataLoader worker"}) && says({"signal: Killed", "shared memory"})) return Shortage::worker;
  if (says({"DefaultCPUAllocator", "can't allocate memory", "std::bad_alloc", "Cannot allocate memory"}))
    return Shortage::host;
  // "Insufficient Memory" is Metal's reason for a command buffer that failed.
  if (says({"OutOfMemory", "CUDA out of memory", "error: out of memory", "MPS backend out of memory",
            "Invalid buffer size", "Insufficient Memory", "STATUS_ALLOC_FAILED"}))
    return Shortage::device;
  return says({"MemoryError"}) ? Shortage::host : Shortage::none;
}

}  // namespace torchpulse
