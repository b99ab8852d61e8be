// Kernel records from CUPTI, which PyTorch's CUDA builds have already loaded.
#pragma once

#include <cstdint>

namespace torchpulse::probe::kernels {

// Traces the kernels and copies launched from now on, each with its operator in the present look.
// False if CUPTI is absent or another tool uses it.
bool begin();
// Traces no more launches. Those traced were of so many whole steps.
void end(int64_t steps);
// Reports the window if it is `whole`, and otherwise drops it. Its kernels must have finished.
void collect(bool whole);
// Tracing slows every launch until CUPTI is detached, which is safe only inside a CUDA call. So this arranges for it
// to happen in this thread's next one.
void detach_in_next_call();
// Frees CUPTI for another tool at once, but leaves it in the process, where it goes on slowing launches.
void unsubscribe();
bool attached();

}  // namespace torchpulse::probe::kernels
