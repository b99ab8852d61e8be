#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "store/run.h"

namespace torchpulse {

// How far the loop that takes the steps has come.
struct Outlook {
  int64_t steps = 0, total_steps = 0;
  bool at_most = false;                 // the loop may end sooner
  std::optional<int64_t> time_left_ns;  // at the loop's mean pace so far

  double share() const { return total_steps > 0 ? static_cast<double>(steps) / static_cast<double>(total_steps) : 0; }
};

// The latest requests of a run that goes on.
struct RequestPace {
  static constexpr size_t kLatest = 100;

  int64_t count = 0;  // of all
  std::optional<double> median_ms, p95_ms, first_token_ms, tokens_per_s;
};

// Absent without requests.
std::optional<RequestPace> pace_of(std::vector<Request> requests);

// The nanoseconds in which at least one was being worked on.
double busy_time(std::vector<Request> requests);

// A run as it stands while it is recorded, without reading the file.
struct Progress {
  int64_t elapsed_ns = 0;
  int64_t steps = 0;                             // of the lowest rank
  std::optional<double> step_ms, samples_per_s;  // of the last moments
  std::optional<double> loss, gpu_busy;
  std::optional<int64_t> memory_bytes;  // allocated on the GPU, or the process's
  std::optional<Outlook> outlook;
  std::optional<RequestPace> requests;      // unless it trains
  std::optional<double> tokens_per_sample;  // without padding
};

}  // namespace torchpulse
