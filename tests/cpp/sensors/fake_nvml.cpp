// A stand-in for libnvidia-ml, with two GPUs. It is steered by the environment:
//   FAKE_NVML_FAIL  a function that fails
//   FAKE_NVML_HANG  a function that does not return for as long as it is named
//   FAKE_NVML_ODD   "absurd", "idle", "unsampled" or "crowded"
// Like an older driver's library, it has the throttle reasons only under their former name.
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "sensors/nvidia/nvml_api.h"

using namespace torchpulse::nvml;

namespace {

constexpr unsigned long long kGigabyte = 1ULL << 30;
constexpr Result kGpuIsLost = 15;

bool says(const char* variable, std::string_view value) {
  const char* text = std::getenv(variable);
  return text && text == value;
}

bool odd(std::string_view how) { return says("FAKE_NVML_ODD", how); }

std::atomic<int> hanging = 0;

// A real library's destructors free what its unfinished calls still use.
const struct Teardown {
  ~Teardown() {
    if (hanging > 0) std::abort();
  }
} teardown;

Result enter(const char* function) {
  if (says("FAKE_NVML_HANG", function)) {
    ++hanging;
    while (says("FAKE_NVML_HANG", function)) usleep(5000);
    --hanging;
  }
  return says("FAKE_NVML_FAIL", function) ? kGpuIsLost : kSuccess;
}

template <typename T, typename Value>
Result give(const char* function, T* out, const Value& value) {
  const Result result = enter(function);
  if (result == kSuccess) *out = value;
  return result;
}

char devices[2];
unsigned index_of(Handle handle) { return reinterpret_cast<char*>(handle) == devices ? 0 : 1; }

}  // namespace

extern "C" {

const char* nvmlErrorString(Result /*result*/) { return "GPU is lost"; }
Result nvmlInit_v2() { return enter(__func__); }
Result nvmlDeviceGetCount_v2(unsigned* count) { return give(__func__, count, 2); }
Result nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* handle) {
  return give(__func__, handle, reinterpret_cast<Handle>(devices + index));
}
Result nvmlDeviceGetName(Handle /*handle*/, char* text, unsigned size) {
  std::snprintf(text, size, "NVIDIA Stand-in 80GB");
  return enter(__func__);
}
Result nvmlDeviceGetUUID(Handle handle, char* text, unsigned size) {
  std::snprintf(text, size, "GPU-ab%u00000-1111-2222-3333-444444444444", index_of(handle));
  return enter(__func__);
}
Result nvmlDeviceGetNumGpuCores(Handle /*handle*/, unsigned* cores) { return give(__func__, cores, 16896); }
Result nvmlDeviceGetEnforcedPowerLimit(Handle /*handle*/, unsigned* mw) { return give(__func__, mw, 700'000); }
Result nvmlDeviceGetPowerUsage(Handle /*handle*/, unsigned* mw) {
  return give(__func__, mw, odd("absurd") ? ~0U : 412'500);
}
Result nvmlDeviceGetClockInfo(Handle /*handle*/, int clock, unsigned* mhz) {
  return give(__func__, mhz, clock == 1 ? 1755 : 1);
}
Result nvmlDeviceGetMaxClockInfo(Handle /*handle*/, int /*clock*/, unsigned* mhz) { return give(__func__, mhz, 1980); }
Result nvmlDeviceGetTemperature(Handle /*handle*/, int /*sensor*/, unsigned* degrees) {
  return give(__func__, degrees, odd("absurd") ? 511 : 61);
}
Result nvmlDeviceGetUtilizationRates(Handle handle, Utilization* rates) {
  return give(__func__, rates, Utilization{odd("absurd") ? 255 : odd("idle") ? 0 : 87 - 80 * index_of(handle), 30});
}
Result nvmlDeviceGetMemoryInfo_v2(Handle /*handle*/, Memory* memory) {
  if (memory->version != 0x02000028) return 25;
  return give(__func__, memory, Memory{memory->version, 80 * kGigabyte, kGigabyte, 67 * kGigabyte, 12 * kGigabyte});
}
Result nvmlDeviceGetMemoryInfo(Handle /*handle*/, MemoryV1* memory) {
  return give(__func__, memory, MemoryV1{80 * kGigabyte, 67 * kGigabyte, 13 * kGigabyte});
}
Result nvmlDeviceGetCurrentClocksThrottleReasons(Handle handle, unsigned long long* reasons) {
  return give(__func__, reasons, index_of(handle) == 0 ? 0x48 : 0x01);  // heat in hardware; idle
}

Result nvmlDeviceGetComputeRunningProcesses_v2(Handle handle, unsigned* count, ProcessInfo* list) {
  const unsigned room = *count;
  *count = index_of(handle) == 1 ? 0 : odd("crowded") ? 100 : 1;
  if (room < *count) return kInsufficientSize;
  for (unsigned i = 0; i < *count; ++i) list[i] = {i == 0 ? unsigned(getpid()) : 9'000'000 + i, 11 * kGigabyte, 0, 0};
  return enter(__func__);
}
Result nvmlDeviceGetGraphicsRunningProcesses_v2(Handle handle, unsigned* count, ProcessInfo* list) {
  *count = index_of(handle) == 0 ? 2 : 0;
  list[0] = {unsigned(getpid()), 11 * kGigabyte, 0, 0};
  list[1] = {9'000'000, kNotAvailable, 0, 0};
  return enter(__func__);
}
// As in drivers 535.43 to 535.86, whose entries have one field more.
Result nvmlDeviceGetGraphicsRunningProcesses_v3(Handle handle, unsigned* count, void* list) {
  struct Longer {
    ProcessInfo info;
    unsigned long long protected_memory;
  };
  *count = index_of(handle) == 0 ? 2 : 0;
  static_cast<Longer*>(list)[0] = {{unsigned(getpid()), 11 * kGigabyte, 0, 0}, 0};
  static_cast<Longer*>(list)[1] = {{9'000'000, kNotAvailable, 0, 0}, 0};
  return enter(__func__);
}
Result nvmlDeviceGetProcessUtilization(Handle /*handle*/, ProcessSample* list, unsigned* count,
                                       unsigned long long since) {
  if (odd("idle") || odd("unsampled")) return kNotFound;
  *count = 3;
  list[0] = {unsigned(getpid()), since + 1, 70, 0, 0, 0};
  list[1] = {unsigned(getpid()), since + 2, 90, 0, 0, 0};
  list[2] = {unsigned(getpid()), since + 3, 4'000'000, 0, 0, 0};
  return enter(__func__);
}

Result nvmlGpmQueryDeviceSupport(Handle handle, GpmSupport* support) {
  return give(__func__, &support->supported, index_of(handle) == 0);
}
// A sample holds the number of the call that filled it.
Result nvmlGpmSampleAlloc(GpmSample* sample) {
  if (enter(__func__) != kSuccess) return kGpuIsLost;
  *sample = reinterpret_cast<GpmSample>(new int(0));
  return kSuccess;
}
Result nvmlGpmSampleFree(GpmSample sample) {
  delete reinterpret_cast<int*>(sample);
  return kSuccess;
}
Result nvmlGpmSampleGet(Handle /*handle*/, GpmSample sample) {
  static std::atomic<int> calls = 0;
  return give(__func__, reinterpret_cast<int*>(sample), ++calls);
}
Result nvmlGpmMetricsGet(GpmQuery* query) {
  const int first = *reinterpret_cast<int*>(query->first), second = *reinterpret_cast<int*>(query->second);
  if (query->version != 1 || first == 0 || second <= first) return 2;
  for (unsigned i = 0; i < query->count; ++i) {
    GpmMetric& metric = query->metrics[i];
    metric.result = kSuccess;
    metric.percent = metric.id == 2 ? 64 : metric.id == 5 ? 25 : -1;
  }
  return enter(__func__);
}

}  // extern "C"
