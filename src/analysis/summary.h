#pragma once

#include <span>

#include "store/run.h"

namespace torchpulse {

// The figures of one rank. Step times and rates leave out the warm-up.
struct Summary {
  int64_t step_count = 0;
  size_t warmup_steps = 0;  // at the front of Rank::steps
  std::optional<double> median_ms, mean_ms, p95_ms;
  std::optional<int64_t> batch_size;
  std::optional<double> samples_per_s;
  ByPhase<double> phases{};  // shares of the steps after the warm-up; they sum to 1, or are all 0 without steps

  std::optional<double> gpu_busy;
  double gpu_copying = 0;       // the part of gpu_busy with only a copy from or to the host
  std::string gpu_source;       // "kernels", "command-buffers", "sensors", or empty
  bool doubts_buffers = false;  // the driver counted far more work than Metal's command buffers showed
  std::optional<double> power_w, energy_j, energy_per_step_j;

  std::optional<int64_t> peak_allocated_bytes, peak_reserved_bytes, peak_process_bytes, peak_workers_bytes;
  std::optional<double> growth_bytes_per_step;  // of allocated memory; of the process on a CPU

  std::optional<double> first_loss, last_loss;

  // Tracing kernels slows their launches down. The figures take the model's phases of those steps, which are listed by
  // their starts, as shorter by this factor. Their other phases stay, since a checkpoint may be among them.
  std::vector<int64_t> traced_starts_ns;
  double traced_factor = 1;
  Step without_tracing(Step step) const;
};

// `rank` is taken as one segment; see segments.h.
Summary summarize(const Rank& rank);

// Raises the summary's peaks to the rank's.
void add_memory_peaks(const Rank& rank, Summary& summary);

// The training process's GPU time where the driver tells it apart, and otherwise the whole device's.
std::optional<double> own_gpu_busy(const SensorSample& sample);

// The steps after the warm-up.
inline std::span<const Step> steady_steps(const Rank& rank, const Summary& summary) {
  return std::span(rank.steps).subspan(summary.warmup_steps);
}

}  // namespace torchpulse
