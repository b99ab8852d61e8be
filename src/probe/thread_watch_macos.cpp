#include <mach/mach.h>
#include <pthread.h>

#include "probe/thread_watch.h"

namespace torchpulse::probe {

uint64_t own_thread_number() { return pthread_mach_thread_np(pthread_self()); }

bool thread_sleeps(uint64_t number) {
  thread_basic_info_data_t info{};
  mach_msg_type_number_t count = THREAD_BASIC_INFO_COUNT;
  const auto thread = static_cast<thread_act_t>(number);
  if (thread_info(thread, THREAD_BASIC_INFO, reinterpret_cast<thread_info_t>(&info), &count) != KERN_SUCCESS)
    return false;
  return info.run_state == TH_STATE_WAITING || info.run_state == TH_STATE_UNINTERRUPTIBLE;
}

// Not done on macOS, so the shortest stretches of Python may be blamed on a later line there.
void sharpen_own_timers() {}

}  // namespace torchpulse::probe
