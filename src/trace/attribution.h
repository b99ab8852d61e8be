// Gives the GPU's time in a close look to the host's operators, and its idle time to the host's lines.
#pragma once

#include "trace/look.h"
#include "wire/tables.h"

namespace torchpulse::trace {

// Something that the GPU did. Times are on the host's clock.
struct Activity {
  enum class Kind : uint8_t {
    kernel,
    transfer,    // between the host and the GPU
    collective,  // it runs for as long as it waits for the other ranks, so it is no work
  };

  int64_t launch_ns = 0, start_ns = 0, end_ns = 0;
  int32_t op = -1;
  uint32_t name = 0;
  Kind kind = Kind::kernel;
};

// Its names are the look's.
struct Attribution {
  int64_t kernel_count = 0, busy_ns = 0;
  std::vector<wire::WorkRow> work;  // where kernels overlap they share the time, so the rows add up to busy_ns
  std::vector<wire::IdleRow> idle;
  std::vector<wire::KernelRow> kernels;  // the first few thousand
  std::vector<wire::SpanRow> spans;      // the steps and phases, and the operators that launched those kernels
};

Attribution attribute(const Look& look, std::vector<Activity> activities);

// For the whole look. `activities` are in the order of their starts.
std::vector<wire::IdleRow> idle_by_line(const Look& look, const std::vector<Activity>& activities);

// Metal times a command buffer and not the kernels in it. This splits each among the work that went into it, by what
// the look's buffers show that a launch, a byte and a FLOP cost. Only their times are read.
std::vector<Activity> share_out_buffers(const Look& look, std::vector<Activity> buffers);

}  // namespace torchpulse::trace
