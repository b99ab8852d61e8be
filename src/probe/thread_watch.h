// Asks the system whether another thread of this process sleeps. It needs no GIL, and does not disturb that thread.
#pragma once

#include <cstdint>

namespace torchpulse::probe {

// The system's number for the calling thread.
uint64_t own_thread_number();

// False if it runs or waits for a core, or if the system does not say.
bool thread_sleeps(uint64_t number);

// Has the calling thread's timeouts end on time, and not up to 50 microseconds late.
void sharpen_own_timers();

}  // namespace torchpulse::probe
