#include <libproc.h>
#include <mach/mach_time.h>

#include "probe/cpu_time.h"

namespace torchpulse::probe {

// The kernel counts in ticks, which on Apple Silicon are not nanoseconds.
int64_t cpu_time_ns(int pid) {
  rusage_info_v4 usage{};
  mach_timebase_info_data_t tick{};
  if (proc_pid_rusage(pid, RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&usage)) != 0) return -1;
  if (mach_timebase_info(&tick) != KERN_SUCCESS || tick.denom == 0) return -1;
  return static_cast<int64_t>((usage.ri_user_time + usage.ri_system_time) * tick.numer / tick.denom);
}

int64_t queued_time_ns(int /*thread*/) { return -1; }

}  // namespace torchpulse::probe
