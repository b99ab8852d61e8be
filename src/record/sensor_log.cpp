#include "record/sensor_log.h"

#include <algorithm>
#include <set>

#include "knowledge/device_kind.h"

namespace torchpulse {
namespace {

std::optional<int64_t> level_of(const std::optional<std::string>& name,
                                std::initializer_list<std::string_view> levels) {
  const auto* found = name ? std::find(levels.begin(), levels.end(), *name) : levels.end();
  return found == levels.end() ? std::nullopt : std::optional<int64_t>(found - levels.begin());
}

bool runs_on(const GpuReading& gpu, int pid) {
  return std::any_of(gpu.processes.begin(), gpu.processes.end(), [pid](auto& process) { return process.pid == pid; });
}

const GpuReading* gpu_of(ProcessLog& process, const std::vector<GpuReading>& gpus) {
  for (const GpuReading& gpu : gpus) {
    if (!gpu.uuid.empty() && gpu.uuid == process.gpu_uuid()) return &gpu;
  }
  for (const GpuReading& gpu : gpus) {
    if (runs_on(gpu, process.rank().pid)) return &gpu;
  }
  // Among several, a guess would show another job's figures as this one's.
  const DeviceKind kind = device_kind(process.rank().device.type);
  if (kind == DeviceKind::unknown || gpus.empty()) return nullptr;
  return gpus.size() == 1 || kind == DeviceKind::cpu ? &gpus.front() : nullptr;
}

void add_host(const HostReading& host, SensorSample& sample) {
  sample.cpu_busy = host.cpu_busy;
  sample.cpu_power_w = host.cpu_power_w;
  sample.host_memory_used_bytes = host.memory_used_bytes;
  sample.swap_used_bytes = host.swap_used_bytes;
  sample.memory_pressure = level_of(host.memory_pressure, {"normal", "warning", "critical"});
  sample.thermal_pressure = level_of(host.thermal_pressure, {"nominal", "moderate", "heavy", "trapping", "sleeping"});
  sample.low_power_mode = host.low_power_mode;
  sample.on_battery = host.on_battery;
}

void add_gpu(const GpuReading& gpu, int pid, const std::set<int>& ours, SensorSample& sample) {
  sample.gpu_busy = gpu.busy;
  sample.gpu_clock_mhz = gpu.clock_mhz;
  sample.gpu_power_w = gpu.power_w;
  sample.gpu_temperature_c = gpu.temperature_c;
  sample.sm_active = gpu.sm_active;
  sample.tensor_active = gpu.tensor_active;
  sample.gpu_memory_used_bytes = gpu.memory_used_bytes;
  if (const auto& throttle = gpu.throttle) {
    sample.throttle = (throttle->heat ? kThrottledByHeat : 0) | (throttle->power ? kThrottledByPower : 0) |
                      (throttle->other ? kThrottledOtherwise : 0);
  }
  // In a container the driver may give the host's pids, and then we cannot tell our process from another's.
  if (!runs_on(gpu, pid)) return;
  double others_busy = 0;
  int64_t others_memory = 0;
  bool alone = true;
  for (const GpuProcess& process : gpu.processes) {
    if (process.pid == pid) sample.gpu_process_busy = process.busy;
    alone = alone && process.pid == pid;
    if (ours.contains(process.pid)) continue;
    others_busy += process.busy.value_or(0);
    others_memory += process.memory_bytes.value_or(0);
  }
  // NVML's figure for the whole card is the finer one. A Mac's includes the window server and idle clock time.
  if (alone && !gpu.uuid.empty() && gpu.busy) sample.gpu_process_busy = gpu.busy;
  sample.gpu_others_busy = std::min(others_busy, 1.0);
  sample.gpu_others_memory_bytes = others_memory;
}

void describe_device(ProcessLog& process, const Reading& reading, const GpuReading* gpu) {
  Device& device = process.rank().device;
  const bool could_use_gpu = !reading.gpus.empty() && !process.built_for().empty();
  device.available = device.type != "cpu" ? device.type : could_use_gpu ? process.built_for() : "cpu";
  if (!gpu || device.type == "cpu") return;
  if (device.name.empty()) device.name = gpu->name;
  if (!device.cores) device.cores = gpu->cores;
  if (!device.memory_limit_bytes) device.memory_limit_bytes = gpu->memory_limit_bytes;
  if (gpu->max_clock_mhz) device.max_clock_mhz = gpu->max_clock_mhz;
}

}  // namespace

void SensorLog::sample(std::span<ProcessLog* const> processes, RunInfo& info) {
  const Reading reading = machine_.read();
  info.cpu_name = reading.host.cpu_name;
  info.cpu_cores = reading.host.cpu_cores;
  info.host_memory_bytes = reading.host.memory_total_bytes;
  if (!reading.gpus.empty()) info.gpu_names.clear();
  for (const GpuReading& gpu : reading.gpus) info.gpu_names.push_back(gpu.name);

  std::set<int> ours;
  int64_t largest_bytes = 0;
  std::vector<std::optional<ProcessReading>> usages;
  for (ProcessLog* process : processes) {
    ours.insert(process->rank().pid);
    const auto& usage = usages.emplace_back(read_process(process->rank().pid));
    if (!usage) continue;
    ours.insert(usage->descendants.begin(), usage->descendants.end());
    largest_bytes = std::max(largest_bytes, usage->memory_bytes);
  }
  oom_.note(reading, largest_bytes);
  for (size_t i = 0; i < processes.size(); ++i) {
    ProcessLog& process = *processes[i];
    const GpuReading* gpu = gpu_of(process, reading.gpus);
    describe_device(process, reading, gpu);
    const auto& usage = usages[i];
    if (!usage) continue;
    SensorSample sample{.time_ns = reading.time_ns - origin_ns_};
    add_host(reading.host, sample);
    if (gpu) add_gpu(*gpu, process.rank().pid, ours, sample);
    sample.process_bytes = usage->memory_bytes;
    sample.workers_bytes = usage->workers_memory_bytes;
    if (usage->workers_copied_bytes > 0) sample.workers_copied_bytes = usage->workers_copied_bytes;
    process.rank().peak_process_bytes = std::max(process.rank().peak_process_bytes, usage->peak_memory_bytes);
    Previous& previous = previous_[process.number()];
    if (previous.time_ns > 0 && sample.time_ns > previous.time_ns) {
      sample.process_cpu_cores = static_cast<float>(usage->cpu_time_ns - previous.cpu_time_ns) /
                                 static_cast<float>(sample.time_ns - previous.time_ns);
    }
    previous = {sample.time_ns, usage->cpu_time_ns,
                sample.gpu_process_busy ? sample.gpu_process_busy : sample.gpu_busy};
    writer_.add_sensors(process.number(), sample);
  }
}

std::optional<double> SensorLog::gpu_busy(int process) const {
  const auto found = previous_.find(process);
  return found == previous_.end() ? std::nullopt : found->second.gpu_busy;
}

}  // namespace torchpulse
