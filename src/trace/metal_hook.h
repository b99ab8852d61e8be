// The GPU's own times for every command buffer of this process. docs/gpu-time.md gives the method and its risks.
//
// The hook takes the place of `commit` in the driver's class of command buffer, and adds a completion handler there. It
// waits for nothing, commits nothing and allocates nothing. It is never taken off again, only switched off.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace torchpulse::trace::metal {

struct Buffer {
  int64_t commit_ns = 0;
  int64_t start_ns = 0, end_ns = 0;  // both 0 unless Metal gave times that can be true
  uint64_t label = 0;                // as set_label() had it at the commit
  int64_t error = 0;                 // Metal's code, -1 if it gave none, or 0 if the buffer did not fail
};

// Each returns what went wrong, as a phrase, or nothing.
// Switches the hook on, and installs it if that has not been done.
std::string watch();
// The same, and then has the GPU fill a little memory and checks its times. It may crash, so it is for a child process.
std::string prove();

// Buffers that are committed from now on are left alone. Safe in a forked child.
void stop();

void set_label(uint64_t label);

// These are for one thread at a time.
// The buffers that have ended since the last call, in the order of their commits and up to the first that has not.
std::vector<Buffer> take_ended();
// When the first buffer that take_ended() has not given was committed; 0 if there is none.
int64_t oldest_commit_ns();
// Those that were committed and could not be followed.
int64_t missed();

}  // namespace torchpulse::trace::metal
