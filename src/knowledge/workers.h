// What a DataLoader's workers cost besides their work.
#pragma once

#include <string_view>

namespace torchpulse {

// PyTorch waits so long for each worker to end, one after another.
constexpr double kWorkerStopTimeoutS = 5;

struct WorkerKind {
  // Each starts a new Python, and imports the script again.
  bool imports_script = false;
  // The wait for each can run out. A worker starts a manager of shared memory, which outlives it and inherits the pipe
  // by whose closing Python would learn of the worker's end.
  bool stops_slowly = false;

  double stop_s(double workers) const { return stops_slowly ? kWorkerStopTimeoutS * workers : 0; }
};

// From the names that multiprocessing and torch.multiprocessing use. A Mac has "spawn" and "file_system".
inline WorkerKind worker_kind(std::string_view start_method, std::string_view sharing_strategy) {
  return {.imports_script = start_method == "spawn" || start_method == "forkserver",
          .stops_slowly = start_method == "spawn" && sharing_strategy == "file_system"};
}

}  // namespace torchpulse
