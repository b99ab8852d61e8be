// What the system's scheduler has counted for a process or a thread. Each is -1 if the system does not say.
#pragma once

#include <cstdint>

namespace torchpulse::probe {

// Of all threads of the process.
int64_t cpu_time_ns(int pid);

// The time for which a thread was ready to run and had no core. A process's number stands for its first thread.
int64_t queued_time_ns(int thread);

}  // namespace torchpulse::probe
