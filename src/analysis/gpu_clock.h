// What the GPU's own clock says of a rank's steps.
#pragma once

#include <span>

#include "store/run.h"

namespace torchpulse {

std::span<const Step> steps_begun_in(std::span<const Step> steps, const KernelWindow& window);

// Whether a later window is the first to hold the replay of a CUDA graph.
bool is_graphs_warm_up(const Rank& rank, const KernelWindow& window);

// Whether the GPU was timed in it, and for whole steps of this rank that stand for the others.
bool times_whole_steps(const Rank& rank, const KernelWindow& window);

// The GPU's time in a step, by CUPTI's kernels or Metal's command buffers.
struct GpuTime {
  double busy_ns = 0;
  double copy_ns = 0;             // the part of it with only a copy from or to the host
  double queued_steps = 0;        // how many the GPU's queue can hold
  bool has_evaluation = false;    // the evaluations between the steps count too
  std::optional<uint32_t> shape;  // of the steps that were timed, if they all had the same
};
std::optional<GpuTime> time_by_kernels(const Rank& rank);
std::optional<GpuTime> time_by_buffers(const Rank& rank, std::span<const Step> steady);

// A host that runs ahead ends its steps early, and waits later or never. This gives each step in turn the length that
// it has on the GPU.
class GpuPace {
 public:
  explicit GpuPace(const std::optional<GpuTime>& time) : time_(time.value_or(GpuTime())) {}
  double length_of(const Step& step);

 private:
  GpuTime time_;
  double lead_ns_ = 0;
};

}  // namespace torchpulse
