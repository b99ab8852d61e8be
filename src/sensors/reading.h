// What the sensors say at one moment. Shares are 0 to 1 and cover the time since the reading before.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace torchpulse {

struct GpuProcess {
  int pid = 0;
  std::string name;
  std::optional<double> busy;
  std::optional<int64_t> memory_bytes;
};

// Why the driver holds the clock down.
struct Throttle {
  bool heat = false;
  bool power = false;
  bool other = false;
};

struct GpuReading {
  std::string name;
  std::string uuid;  // as CUDA prints it, without "GPU-"; empty on a Mac
  int index = 0;     // the driver's
  std::optional<int> cores;
  std::optional<double> busy;
  std::optional<double> clock_mhz;  // the mean while active
  std::optional<double> max_clock_mhz;
  std::optional<double> power_w;
  std::optional<double> power_limit_w;
  std::optional<double> temperature_c;
  std::optional<int64_t> memory_used_bytes;
  std::optional<int64_t> memory_allocated_bytes;
  std::optional<int64_t> memory_limit_bytes;  // the card's memory, or Metal's working-set limit
  std::optional<double> sm_active;
  std::optional<double> tensor_active;
  std::optional<double> bandwidth_gb_s;
  std::optional<Throttle> throttle;
  std::vector<GpuProcess> processes;
};

struct HostReading {
  std::string cpu_name;
  std::optional<int> cpu_cores;  // that this process may use
  std::optional<double> cpu_busy;
  std::optional<int64_t> memory_used_bytes;
  std::optional<int64_t> memory_total_bytes;  // a container's limit, where that is lower
  std::optional<int64_t> swap_used_bytes;
  std::optional<int64_t> oom_kills;             // by the kernel so far
  std::optional<std::string> memory_pressure;   // normal, warning, critical
  std::optional<std::string> thermal_pressure;  // nominal, moderate, heavy, trapping, sleeping
  std::optional<bool> low_power_mode;
  std::optional<bool> on_battery;
  std::optional<double> cpu_power_w;
  std::optional<double> ane_power_w;
  std::optional<double> dram_power_w;
};

// A reading that could not be had, and why.
struct Absence {
  std::string reading;  // as in JSON: "gpu.power_w", "host.cpu_busy", or "gpu" for all of it
  std::string reason;
};

struct Reading {
  int64_t time_ns = 0;
  HostReading host;
  std::vector<GpuReading> gpus;
  std::vector<Absence> absent;
};

struct ProcessReading {
  int64_t memory_bytes = 0;  // resident, or a Mac's physical footprint
  std::optional<int64_t> peak_memory_bytes;
  int64_t workers_memory_bytes = 0;  // of its descendants, without the pages they share
  int64_t workers_copied_bytes = 0;  // the part of that which forks have copied from their parent
  int64_t cpu_time_ns = 0;
  std::vector<int> descendants;
};

}  // namespace torchpulse
