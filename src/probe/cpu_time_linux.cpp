#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <string>

#include "base/clock.h"
#include "base/fd.h"
#include "probe/cpu_time.h"

namespace torchpulse::probe {

int64_t cpu_time_ns(int pid) {
  clockid_t clock{};
  timespec used{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) return -1;
  return used.tv_sec * kSecond + used.tv_nsec;
}

int64_t queued_time_ns(int thread) {
  const Fd file(open(("/proc/" + std::to_string(thread) + "/schedstat").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 96> text{};
  if (!file || read(file.get(), text.data(), text.size() - 1) <= 0) return -1;
  long long running = 0, queued = 0;
  // A kernel that keeps no such counts gives zeros.
  return std::sscanf(text.data(), "%lld %lld", &running, &queued) == 2 && running > 0 ? queued : -1;
}

}  // namespace torchpulse::probe
