#pragma once

#include <cstdint>
#include <optional>

namespace torchpulse {

// A run as it stands while it is recorded, without reading the file.
struct Progress {
  int64_t elapsed_ns = 0;
  int64_t steps = 0;                             // of the lowest rank
  std::optional<double> step_ms, samples_per_s;  // of the last moments
  std::optional<double> loss, gpu_busy;
  std::optional<int64_t> memory_bytes;  // allocated on the GPU, or the process's
};

}  // namespace torchpulse
