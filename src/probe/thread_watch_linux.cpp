#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <string>
#include <string_view>

#include "probe/thread_watch.h"

namespace torchpulse::probe {

uint64_t own_thread_number() { return static_cast<uint64_t>(syscall(SYS_gettid)); }

// The file is opened each time, since a script may close descriptors that it does not know.
bool thread_sleeps(uint64_t number) {
  const int file = open(("/proc/self/task/" + std::to_string(number) + "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  std::array<char, 64> start{};
  const ssize_t size = read(file, start.data(), start.size());
  close(file);
  // "PID (NAME) STATE ..."
  const std::string_view text(start.data(), size > 0 ? static_cast<size_t>(size) : 0);
  const size_t name_end = text.rfind(')');
  if (name_end == text.npos || name_end + 2 >= text.size()) return false;
  return text[name_end + 2] == 'S' || text[name_end + 2] == 'D';
}

void sharpen_own_timers() { prctl(PR_SET_TIMERSLACK, 1000UL); }

}  // namespace torchpulse::probe
