#include <libproc.h>
#include <unistd.h>

#include "probe/process_size.h"

namespace torchpulse::probe {

ProcessSize process_size() {
  rusage_info_v4 usage{};
  if (proc_pid_rusage(getpid(), RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&usage)) != 0) return {};
  return {static_cast<int64_t>(usage.ri_phys_footprint), static_cast<int64_t>(usage.ri_lifetime_max_phys_footprint)};
}

}  // namespace torchpulse::probe
