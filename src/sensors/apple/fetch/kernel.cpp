#include "sensors/apple/fetch/kernel.h"

#include <cstring>

#include "base/clock.h"
#include "base/json.h"
#include "sensors/apple/fetch/parts.h"

namespace torchpulse::apple {
namespace {

class SysctlFetcher : public Fetcher {
 public:
  // By name, as other sysctls hold the host's name and identifiers.
  Json read() override {
    Json values = Json::object();
    for (const char* name : {"machdep.cpu.brand_string", "hw.model", "kern.osproductversion", "kern.osversion"}) {
      if (const auto text = kernel_.sysctl_text(name)) values[name] = *text;
    }
    for (const char* name : {"hw.ncpu", "hw.memsize", "hw.tbfrequency", "iogpu.wired_limit_mb", "kern.hv_vmm_present",
                             "sysctl.proc_translated"}) {
      if (const auto number = kernel_.sysctl_number(name)) values[name] = *number;
    }
    return values;
  }

 private:
  const KernelCalls kernel_{};
};

class KernelFetcher : public Fetcher {
 public:
  Json read() override {
    // The kernel allows all programs together only a few of these calls a second.
    if (now_ns() >= next_pages_ns_) {
      pages_ = read_pages();
      next_pages_ns_ = now_ns() + 900 * kMillisecond;
    }
    Json counters = pages_;
    add_cpu_ticks(counters);
    SwapUsage swap{};
    size_t size = sizeof swap;
    if (kernel_.sysctlbyname("vm.swapusage", &swap, &size, nullptr, 0) == 0) counters["xsu_used"] = swap.xsu_used;
    constexpr const char* kPressure = "kern.memorystatus_vm_pressure_level";
    counters[kPressure] = kernel_.sysctl_number(kPressure);
    return counters;
  }

 private:
  Json read_pages() const {
    constexpr uint32_t kKnownWords = sizeof(VmStatistics) / sizeof(int);
    std::array<int, 1024> words{};  // the reply has 38 on macOS 15, and 104 on macOS 27
    uint32_t count = kKnownWords;
    int failure = kernel_.host_statistics64(host_, kHostVmInfo64, words.data(), &count);
    if (failure == kMigArrayTooLarge && count <= words.size()) {
      failure = kernel_.host_statistics64(host_, kHostVmInfo64, words.data(), &count);
    }
    if (failure != 0 || count < kKnownWords) return Json::object();
    VmStatistics pages;
    std::memcpy(&pages, words.data(), sizeof pages);
    return {{"vm_kernel_page_size", *kernel_.page_bytes},       {"active_count", pages.active_count},
            {"inactive_count", pages.inactive_count},           {"wire_count", pages.wire_count},
            {"speculative_count", pages.speculative_count},     {"purgeable_count", pages.purgeable_count},
            {"external_page_count", pages.external_page_count}, {"compressor_page_count", pages.compressor_page_count}};
  }

  void add_cpu_ticks(Json& counters) const {
    uint32_t cpus = 0, count = 0, busy = 0, idle = 0;
    int* words = nullptr;
    if (kernel_.host_processor_info(host_, kProcessorCpuLoadInfo, &cpus, &words, &count) != 0 || !words) return;
    for (uint32_t i = 0; i < count; ++i) {
      uint32_t& ticks = i % kCpuStates == kCpuStateIdle ? idle : busy;
      ticks += static_cast<uint32_t>(words[i]);
    }
    kernel_.vm_deallocate(*kernel_.task, reinterpret_cast<uintptr_t>(words), count * sizeof(int));
    counters["cpu_busy_ticks"] = busy;
    counters["cpu_idle_ticks"] = idle;
  }

  const KernelCalls kernel_{};
  const uint32_t host_ = kernel_.mach_host_self();  // each call adds a reference to the port
  Json pages_;
  int64_t next_pages_ns_ = 0;
};

}  // namespace

std::optional<int64_t> KernelCalls::sysctl_number(const char* name) const {
  int64_t value = 0;  // a 32-bit answer fills the low half
  size_t size = sizeof value;
  const bool answered = sysctlbyname(name, &value, &size, nullptr, 0) == 0;
  return answered && (size == sizeof(int32_t) || size == sizeof(int64_t)) ? std::optional(value) : std::nullopt;
}

std::optional<std::string> KernelCalls::sysctl_text(const char* name) const {
  std::array<char, 256> text{};
  size_t size = text.size() - 1;
  if (sysctlbyname(name, text.data(), &size, nullptr, 0) != 0) return std::nullopt;
  return text.data();
}

std::unique_ptr<Fetcher> open_sysctl(Scope) { return std::make_unique<SysctlFetcher>(); }
std::unique_ptr<Fetcher> open_kernel(Scope) { return std::make_unique<KernelFetcher>(); }

}  // namespace torchpulse::apple
