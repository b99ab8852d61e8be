#pragma once

#include "base/clock.h"
#include "sensors/reading.h"

namespace torchpulse {

// Tells whether a SIGKILL came from a system that had run out of memory. Linux counts such kills. A Mac does not, so
// there it is whether memory was short just before.
class OomWitness {
 public:
  // `process_bytes` is of the largest training process.
  void note(const Reading& reading, int64_t process_bytes) {
    const HostReading& host = reading.host;
    if (!first_kills_) first_kills_ = host.oom_kills;
    // macOS kills the largest process when swap runs out, which can be before it calls the pressure critical.
    const bool is_huge = host.memory_total_bytes && process_bytes >= *host.memory_total_bytes / 2;
    if (host.memory_pressure == "critical" || (is_huge && host.memory_pressure == "warning"))
      short_ns_ = reading.time_ns;
  }

  // From a reading after the kill.
  bool saw_kill(const Reading& reading) const {
    // A Mac that swaps hard holds up the recorder too.
    constexpr int64_t kLately = 10 * kSecond;
    if (first_kills_) return reading.host.oom_kills > first_kills_;
    return short_ns_ && reading.time_ns - *short_ns_ <= kLately;
  }

 private:
  std::optional<int64_t> first_kills_;
  std::optional<int64_t> short_ns_;  // when memory last was
};

}  // namespace torchpulse
