// The kernel's public calls. They are declared here so that the tests run them on Linux; host/host_macos.cpp checks
// each declaration against Apple's headers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "sensors/apple/fetch/library.h"

namespace torchpulse::apple {

constexpr int kHostVmInfo64 = 4;
constexpr int kProcessorCpuLoadInfo = 2;
constexpr int kCpuStates = 4;
constexpr int kCpuStateIdle = 2;
constexpr int kMigArrayTooLarge = -307;
constexpr int kRusageInfoV4 = 4;
constexpr uint32_t kProcPpidOnly = 6;

// The start of vm_statistics64, to which each macOS adds.
struct VmStatistics {
  uint32_t free_count, active_count, inactive_count, wire_count;
  std::array<uint64_t, 9> events;
  uint32_t purgeable_count, speculative_count;
  std::array<uint64_t, 4> compressor_events;
  uint32_t compressor_page_count, throttled_count, external_page_count, internal_page_count;
  uint64_t total_uncompressed_pages_in_compressor;
};

struct SwapUsage {
  uint64_t xsu_total, xsu_avail, xsu_used;
  uint32_t xsu_pagesize, xsu_encrypted;
};

// rusage_info_v4. Its times are in ticks.
struct ResourceUsage {
  std::array<uint8_t, 16> ri_uuid;
  uint64_t ri_user_time, ri_system_time;
  std::array<uint64_t, 5> unread;
  uint64_t ri_phys_footprint, ri_proc_start_abstime, ri_proc_exit_abstime;
  std::array<uint64_t, 18> unread_too;
  uint64_t ri_lifetime_max_phys_footprint;
  std::array<uint64_t, 6> unread_end;
};

struct KernelCalls {
  std::optional<int64_t> sysctl_number(const char* name) const;
  std::optional<std::string> sysctl_text(const char* name) const;

  Library library{kSystemPath};
  const uint32_t* task = library["mach_task_self_"];
  // The unit of VmStatistics. Under Rosetta hw.pagesize is a quarter of it.
  const uintptr_t* page_bytes = library["vm_kernel_page_size"];
  int (*sysctlbyname)(const char*, void* value, size_t* size, void*, size_t) = library["sysctlbyname"];
  uint32_t (*mach_host_self)() = library["mach_host_self"];
  int (*host_statistics64)(uint32_t host, int flavor, int* words, uint32_t* count) = library["host_statistics64"];
  int (*host_processor_info)(uint32_t host, int flavor, uint32_t* cpus, int** words,
                             uint32_t* count) = library["host_processor_info"];
  int (*vm_deallocate)(uint32_t task, uintptr_t address, uintptr_t size) = library["vm_deallocate"];
  int (*proc_pid_rusage)(int pid, int flavor, void** usage) = library["proc_pid_rusage"];
  int (*proc_listpids)(uint32_t type, uint32_t parent, void* pids, int bytes) = library["proc_listpids"];
};

}  // namespace torchpulse::apple
