// The GPU's one command queue. A kernel has two halves that run apart: its arithmetic, which a thread does on the CPU,
// and its cost, which passes on the GPU's clock once its command buffer is committed. A wait lasts until both are done.
// Only the cost counts as busy time, so that is the same on every machine and under any load.
#pragma once

#include <cstdint>
#include <functional>

#include "apple/stand_in/ledger.h"

namespace simulated_mac {

// It must own nothing that Python knows: freeing that would take the GIL, which a waiting thread may hold.
using Arithmetic = std::function<void()>;

struct CommandBuffer {
  int64_t number = 0;  // from 1; 0 stands for none, which has ended
  int64_t end_ns = 0;
};

// This process's. The first call opens it.
stand_in::Account& account();

// Returns at once, unless a commit finds the queue full.
void encode(int64_t cost_ns, Arithmetic arithmetic);
// The last buffer that was committed, which is the open one if that had any kernel.
CommandBuffer commit();
bool has_ended(CommandBuffer buffer);
void wait_for(CommandBuffer buffer);
// Waits for the whole queue, and throws what a kernel has thrown since the last time.
void synchronize();

// For the simulator's own needs: runs after all arithmetic so far, commits nothing, and throws what it throws.
void compute_now(const Arithmetic& arithmetic = [] {});

// Ends the arithmetic for good, before PyTorch is unloaded under it. Warns if the CPU could not keep up.
void halt();
bool has_started();
bool is_in_bad_fork();

}  // namespace simulated_mac
