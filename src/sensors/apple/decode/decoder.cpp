#include "sensors/apple/decode/decoder.h"

#include <algorithm>
#include <array>

#include "base/units.h"
#include "sensors/apple/decode/temperature.h"

namespace torchpulse::apple {
namespace {

Maybe<int64_t> working_set_limit(const StaticInfo& facts) {
  // Metal's figure follows the wired limit where one is set, so that can stand in for it.
  const int64_t wired_mib = lookup(facts.sysctl, "iogpu.wired_limit_mb").value_or(0);
  const bool use_wired = facts.metal_working_set_bytes.value_or(0) <= 0 && wired_mib > 0 && wired_mib < INT32_MAX;
  return plausible_bytes(use_wired ? wired_mib * kMiB : facts.metal_working_set_bytes, 1, "Metal's working-set limit");
}

Maybe<std::string> thermal_pressure(const Sample& sample) {
  constexpr std::array kLevels = {"nominal", "moderate", "heavy", "trapping", "sleeping"};
  const auto level = plausible<int64_t>(lookup(sample.notify, "com.apple.system.thermalpressurelevel"), 0,
                                        kLevels.size() - 1, "the thermal pressure");
  return level.value ? Maybe<std::string>(kLevels[static_cast<size_t>(*level.value)]) : Absent{level.reason};
}

Maybe<bool> low_power_mode(const Sample& sample) {
  const auto state = plausible<int64_t>(lookup(sample.notify, "com.apple.system.lowpowermode"), 0, 1, "the power mode");
  return state.value ? Maybe(*state.value == 1) : Absent{state.reason};
}

Maybe<bool> on_battery(const Sample& sample) {
  if (sample.power_source == "AC Power") return false;
  if (sample.power_source == "Battery Power" || sample.power_source == "UPS Power") return true;
  return Absent{"macOS names no known power source"};
}

void decode_device(const StaticInfo& facts, const Sample& sample, const Filler& fill, GpuReading& gpu) {
  const Accelerator& device = sample.accelerator;
  gpu.name = !device.model.empty() ? device.model : !facts.chip.empty() ? facts.chip : "Apple GPU";
  fill.set("gpu.cores", gpu.cores, plausible_cores(device.cores, "the GPU's core count"), "accelerator");
  fill.set("gpu.memory_used_bytes", gpu.memory_used_bytes,
           plausible_bytes(device.in_use_bytes, 0, "the GPU memory in use"), "accelerator");
  fill.set("gpu.memory_allocated_bytes", gpu.memory_allocated_bytes,
           plausible_bytes(device.allocated_bytes, 0, "the GPU memory allocated"), "accelerator");
  fill.set("gpu.memory_limit_bytes", gpu.memory_limit_bytes, working_set_limit(facts), "metal");
  fill.set("gpu.temperature_c", gpu.temperature_c, gpu_temperature_c(sample), "smc");
}

}  // namespace

bool Decoder::decode_activity(const StaticInfo& facts, const Sample& sample, const Filler& fill, GpuReading& gpu) {
  const Maybe<std::vector<StateResidency>> spent = residency_.advance(sample.ioreport);
  const Maybe<double> measured = spent.value ? busy_share(*spent.value) : Absent{spent.reason};
  // The driver's percentage is a point reading that jumps about, so it is only the fallback.
  const auto percent = plausible(sample.accelerator.utilization_percent, 0.0, 100.0, "the driver's percentage");
  const Maybe<double> fallback =
      percent.value ? Maybe(*percent.value / 100) : Absent{measured.reason + ", and " + percent.reason};
  fill.set("gpu.busy", gpu.busy, measured.value ? measured : fallback, "ioreport");

  const std::vector<double> clocks = gpu_clocks(facts);
  if (clocks.empty()) {
    for (const char* name : {"gpu.clock_mhz", "gpu.max_clock_mhz"}) {
      fill.miss(name, "the registry holds no clock table for the GPU", "pmgr");
    }
  } else {
    gpu.max_clock_mhz = *std::max_element(clocks.begin(), clocks.end());
    fill.set("gpu.clock_mhz", gpu.clock_mhz, measured.value ? active_clock_mhz(*spent.value, clocks) : measured,
             "ioreport");
  }
  const Maybe<std::vector<StateResidency>> capped = heat_cap_.advance(sample.ioreport);
  fill.set("gpu.throttle", gpu.throttle, capped.value ? heat_cap(*capped.value) : Absent{capped.reason}, "ioreport");
  return measured.value == 0.0;
}

void Decoder::decode(const StaticInfo& facts, const Sample& sample, Reading& reading) {
  const Filler fill(sample, reading);
  GpuReading& gpu = reading.gpus.emplace_back();
  HostReading& host = reading.host;
  decode_device(facts, sample, fill, gpu);
  const bool idle = decode_activity(facts, sample, fill, gpu);

  const RailRates rates = rails_.advance(facts, sample, idle);
  fill.set("gpu.power_w", gpu.power_w, rates.gpu_w, "ioreport");
  fill.set("gpu.bandwidth_gb_s", gpu.bandwidth_gb_s, rates.bandwidth_gb_s, "ioreport");
  fill.set("host.cpu_power_w", host.cpu_power_w, rates.cpu_w, "ioreport");
  fill.set("host.ane_power_w", host.ane_power_w, rates.ane_w, "ioreport");
  fill.set("host.dram_power_w", host.dram_power_w, rates.dram_w, "ioreport");

  gpu.processes = clients_.advance(sample.clients, sample.time_of("clients"));
  if (gpu.processes.empty() || !gpu.processes.front().busy) {
    fill.miss("gpu.processes", "it needs two samples in which the driver counts its clients' GPU time", "clients");
  }
  fill.set("host.thermal_pressure", host.thermal_pressure, thermal_pressure(sample), "notify");
  fill.set("host.low_power_mode", host.low_power_mode, low_power_mode(sample), "notify");
  fill.set("host.on_battery", host.on_battery, on_battery(sample), "power_source");
}

}  // namespace torchpulse::apple
