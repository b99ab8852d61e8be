#include <libproc.h>
#include <mach/mach.h>
#include <mach/vm_page_size.h>
#include <sys/resource.h>
#include <sys/sysctl.h>

#include <cstddef>
#include <type_traits>

#include "sensors/apple/fetch/kernel.h"
#include "sensors/apple/mac_host.h"
#include "sensors/host/host.h"

// Our declarations against Apple's, in every build for macOS.
#define SAME_CALL(name) static_assert(std::is_same_v<decltype(torchpulse::apple::KernelCalls::name), decltype(&::name)>)
#define SAME_FIELD(ours, theirs, name)                                               \
  static_assert(offsetof(torchpulse::apple::ours, name) == offsetof(theirs, name) && \
                sizeof(torchpulse::apple::ours::name) == sizeof(theirs::name))

SAME_CALL(sysctlbyname);
SAME_CALL(mach_host_self);
SAME_CALL(host_statistics64);
SAME_CALL(host_processor_info);
SAME_CALL(vm_deallocate);
SAME_CALL(proc_pid_rusage);
SAME_CALL(proc_listpids);
static_assert(std::is_same_v<decltype(mach_task_self_), uint32_t>);
static_assert(std::is_same_v<decltype(vm_kernel_page_size), uintptr_t>);

SAME_FIELD(VmStatistics, vm_statistics64, active_count);
SAME_FIELD(VmStatistics, vm_statistics64, inactive_count);
SAME_FIELD(VmStatistics, vm_statistics64, wire_count);
SAME_FIELD(VmStatistics, vm_statistics64, purgeable_count);
SAME_FIELD(VmStatistics, vm_statistics64, speculative_count);
SAME_FIELD(VmStatistics, vm_statistics64, compressor_page_count);
SAME_FIELD(VmStatistics, vm_statistics64, external_page_count);
SAME_FIELD(VmStatistics, vm_statistics64, total_uncompressed_pages_in_compressor);
SAME_FIELD(SwapUsage, xsw_usage, xsu_used);
SAME_FIELD(ResourceUsage, rusage_info_v4, ri_user_time);
SAME_FIELD(ResourceUsage, rusage_info_v4, ri_system_time);
SAME_FIELD(ResourceUsage, rusage_info_v4, ri_phys_footprint);
SAME_FIELD(ResourceUsage, rusage_info_v4, ri_proc_exit_abstime);
SAME_FIELD(ResourceUsage, rusage_info_v4, ri_lifetime_max_phys_footprint);

#undef SAME_CALL
#undef SAME_FIELD

namespace torchpulse {

static_assert(sizeof(apple::SwapUsage) == sizeof(xsw_usage) && sizeof(apple::ResourceUsage) == sizeof(rusage_info_v4));
static_assert(apple::kHostVmInfo64 == HOST_VM_INFO64 && apple::kMigArrayTooLarge == MIG_ARRAY_TOO_LARGE);
static_assert(apple::kProcessorCpuLoadInfo == PROCESSOR_CPU_LOAD_INFO);
static_assert(apple::kCpuStates == CPU_STATE_MAX && apple::kCpuStateIdle == CPU_STATE_IDLE);
static_assert(apple::kRusageInfoV4 == RUSAGE_INFO_V4 && apple::kProcPpidOnly == PROC_PPID_ONLY);

std::unique_ptr<Source> open_host() { return apple::open_mac_host(); }

std::optional<ProcessReading> read_process(int pid) { return apple::read_mac_process(pid); }

}  // namespace torchpulse
