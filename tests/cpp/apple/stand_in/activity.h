// What the GPU has done so far: at the fixed rates of control.h, or as the ledger of a simulated Mac has it.
#pragma once

#include <cstdint>
#include <vector>

namespace stand_in {

struct GpuClient {
  int pid;
  const char* name;
  std::vector<int64_t> queue_times_ns;
};

struct GpuMemory {
  int64_t in_use, allocated, recommended, installed;
};

std::vector<GpuClient> gpu_clients();
// `seconds` is the time of the reading.
double gpu_busy_seconds(double seconds);
int64_t gpu_utilization_percent();
GpuMemory gpu_memory();
// The invented Mac is hot, in low power mode and on battery. A simulated one is none of these.
bool is_strained();

}  // namespace stand_in
