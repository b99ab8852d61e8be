#include "sensors/nvidia/nvml_api.h"

#include <dlfcn.h>

#include "base/error.h"

namespace torchpulse::nvml {

Api::Api(const std::string& library) {
  void* const module = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!module) throw Error("no NVIDIA driver is installed (" + library + " cannot be loaded)");
  const auto bind = [module](auto& function, const char* symbol, const char* other_symbol = nullptr) {
    void* address = dlsym(module, symbol);
    if (!address && other_symbol) address = dlsym(module, other_symbol);
    function.address = reinterpret_cast<decltype(function.address)>(address);
  };
  bind(init, "nvmlInit_v2");
  bind(count, "nvmlDeviceGetCount_v2");
  bind(handle, "nvmlDeviceGetHandleByIndex_v2");
  bind(name, "nvmlDeviceGetName");
  bind(uuid, "nvmlDeviceGetUUID");
  bind(cores, "nvmlDeviceGetNumGpuCores");
  bind(power_mw, "nvmlDeviceGetPowerUsage");
  bind(power_limit_mw, "nvmlDeviceGetEnforcedPowerLimit");
  bind(clock_mhz, "nvmlDeviceGetClockInfo");
  bind(max_clock_mhz, "nvmlDeviceGetMaxClockInfo");
  bind(temperature_c, "nvmlDeviceGetTemperature");
  bind(utilization, "nvmlDeviceGetUtilizationRates");
  bind(memory, "nvmlDeviceGetMemoryInfo_v2");
  bind(memory_v1, "nvmlDeviceGetMemoryInfo");
  bind(throttle_reasons, "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons");
  // The two versions give the same entries, but those of _v3 are longer in drivers 535.43 to 535.86.
  bind(compute_processes, "nvmlDeviceGetComputeRunningProcesses_v2", "nvmlDeviceGetComputeRunningProcesses_v3");
  bind(graphics_processes, "nvmlDeviceGetGraphicsRunningProcesses_v2", "nvmlDeviceGetGraphicsRunningProcesses_v3");
  bind(process_samples, "nvmlDeviceGetProcessUtilization");
  bind(gpm_support, "nvmlGpmQueryDeviceSupport");
  bind(gpm_allocate, "nvmlGpmSampleAlloc");
  bind(gpm_free, "nvmlGpmSampleFree");
  bind(gpm_sample, "nvmlGpmSampleGet");
  bind(gpm_metrics, "nvmlGpmMetricsGet");
  error_string = reinterpret_cast<decltype(error_string)>(dlsym(module, "nvmlErrorString"));
}

std::string Api::explain(Result result) const {
  if (result == kNotSupported) return "this GPU does not report it";
  if (result == kFunctionNotFound) return "the NVIDIA driver is too old to report it";
  const char* text = error_string ? error_string(result) : nullptr;
  return "the NVIDIA driver says: " + (text ? std::string(text) : "error " + std::to_string(result));
}

}  // namespace torchpulse::nvml
