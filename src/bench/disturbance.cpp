#include "bench/disturbance.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"

namespace torchpulse::bench {
namespace {

// A desktop's window server and background tasks stay below these.
constexpr double kOthersGpuShare = 0.2;
constexpr double kOthersCpuShare = 0.25;

}  // namespace

void Disturbances::before(const Reading& reading) {
  note_conditions(reading);
  note_other_cpu_work(reading.host, 0);
  // With several cards, a busy one need not be ours.
  if (reading.gpus.size() == 1 && reading.gpus[0].busy > kOthersGpuShare) {
    by_kind_["gpu"] = fmt::format("Another process kept the GPU {} busy before the benchmark began. Close it.",
                                  format_share(reading.gpus[0].busy));
  }
}

void Disturbances::during(const Reading& reading, int pid, double own_cores) {
  note_conditions(reading);
  note_other_cpu_work(reading.host, own_cores);
  for (const GpuReading& gpu : reading.gpus) {
    // In a container the driver knows us by another number, and we would take ourselves for a rival.
    const auto is_ours = [pid](const GpuProcess& process) { return process.pid == pid; };
    if (std::none_of(gpu.processes.begin(), gpu.processes.end(), is_ours)) continue;
    for (const GpuProcess& process : gpu.processes) {
      if (is_ours(process) || !(process.busy > kOthersGpuShare)) continue;
      by_kind_["gpu"] = fmt::format("Another process, {} (pid {}), kept the GPU {} busy. Close it.", process.name,
                                    process.pid, format_share(process.busy));
    }
  }
}

void Disturbances::note_conditions(const Reading& reading) {
  const auto is_hot = [](const GpuReading& gpu) { return gpu.throttle && gpu.throttle->heat; };
  if (reading.host.thermal_pressure.value_or("nominal") != "nominal" ||
      std::any_of(reading.gpus.begin(), reading.gpus.end(), is_hot)) {
    by_kind_["heat"] = "Heat slowed the machine down. Let it cool, then measure again.";
  }
  if (reading.host.low_power_mode.value_or(false)) {
    by_kind_["power"] = "Low Power Mode holds the clocks down. Turn it off in System Settings, under Battery.";
  }
  if (reading.host.memory_pressure.value_or("normal") != "normal") {
    by_kind_["memory"] = "Memory was short, so the machine may have swapped. Close other programs.";
  }
}

void Disturbances::note_other_cpu_work(const HostReading& host, double own_cores) {
  if (!host.cpu_busy || !host.cpu_cores) return;
  const double others = *host.cpu_busy - own_cores / *host.cpu_cores;
  if (others <= kOthersCpuShare) return;
  by_kind_["cpu"] =
      fmt::format("Other processes took {} of the CPU, so its figures are too low. Close them.", format_share(others));
}

std::vector<std::string> Disturbances::warnings() const {
  std::vector<std::string> sentences;
  for (const auto& [kind, sentence] : by_kind_) sentences.push_back(sentence);
  return sentences;
}

}  // namespace torchpulse::bench
