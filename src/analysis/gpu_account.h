// Where the GPU's time goes, and what it waits for, from the close looks. Times are nanoseconds a step.
#pragma once

#include "analysis/summary.h"
#include "base/json_fwd.h"
#include "knowledge/peaks.h"

namespace torchpulse {

// A row of a window, with its amounts for one step.
struct PlacedWork {
  const Location* line = nullptr;
  std::string_view layer, layer_class, op, kernel;
  Phase phase = Phase::other;
  uint32_t traits = 0;
  Arithmetic arithmetic = Arithmetic::other;
  double time = 0, launches = 0, flops = 0, bytes = 0;
  std::optional<double> time_at_peak;  // that its arithmetic would take; absent if the device's peak is not known
};

// It refers to `rank`.
std::vector<PlacedWork> placed_work(const Rank& rank);

Peaks peaks_of(const Rank& rank);

struct GpuCost {
  std::optional<Location> location;
  std::string name;  // of a layer, an operator or a kernel; of a line, the operator that takes half of its time
  std::string type;  // a layer's class
  double time = 0;
  double share = 0;  // of the busy time; for idle time, of the step
  double launches = 0, flops = 0;
};

struct GpuAccount {
  bool is_estimate = false;  // the times of Metal's command buffers were shared out among their operators
  double time = 0;
  double unseen_share = 0;   // of `time`, in steps that no look saw
  ByPhase<double> phases{};  // shares of `time`
  // The costliest first. A layer's time is its own, without that of the layers inside it.
  std::vector<GpuCost> lines, layers, operators, kernels, idle;
  std::optional<double> flops_per_s, peak_share;
  std::string_view peak_type;             // that of most of the arithmetic
  std::optional<double> bandwidth_share;  // reached while the GPU works, if each tensor is passed over once

  bool empty() const { return operators.empty(); }
};

GpuAccount gpu_account(const Rank& rank, const Summary& summary);

// The GPU works so much of the time that only its own work can be made shorter.
inline bool is_gpu_bound(const Summary& summary) { return summary.gpu_busy >= 0.7; }

// Adds its keys to the `gpu` of `report --json`.
void add_gpu_json(const GpuAccount& account, Json& gpu);

}  // namespace torchpulse
