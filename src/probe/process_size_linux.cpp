#include <sys/resource.h>

#include <array>
#include <cstdio>

#include "base/fd.h"
#include "probe/process_size.h"

namespace torchpulse::probe {

ProcessSize process_size() {
  ProcessSize size;
  const Fd file(open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  long long pages = 0;
  if (read(file.get(), text.data(), text.size() - 1) > 0 && std::sscanf(text.data(), "%*s %lld", &pages) == 1) {
    size.bytes = pages * sysconf(_SC_PAGESIZE);
  }
  rusage usage{};
  if (getrusage(RUSAGE_THREAD, &usage) == 0) size.peak_bytes = usage.ru_maxrss * 1024;
  return size;
}

}  // namespace torchpulse::probe
