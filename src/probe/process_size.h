#pragma once

#include <cstdint>

namespace torchpulse::probe {

// This process's resident memory, or on a Mac its physical footprint, which includes Metal's. -1 if unknown.
struct ProcessSize {
  int64_t bytes = -1;
  int64_t peak_bytes = -1;
};

ProcessSize process_size();

}  // namespace torchpulse::probe
