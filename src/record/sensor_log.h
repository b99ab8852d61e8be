#pragma once

#include <span>

#include "record/oom_witness.h"
#include "record/process_log.h"
#include "sensors/machine.h"

namespace torchpulse {

// Turns what the sensors say of the machine into samples of each training process.
class SensorLog {
 public:
  SensorLog(RunWriter& writer, int64_t origin_ns) : writer_(writer), origin_ns_(origin_ns) {}

  // Also fills in what the sensors know of the machine and of each process's device.
  void sample(std::span<ProcessLog* const> processes, RunInfo& info);
  // Whether the system has killed a process for memory.
  bool saw_oom_kill() { return oom_.saw_kill(machine_.read()); }
  void skip(int64_t ns) { origin_ns_ += ns; }  // as ProcessLog::skip
  void forget(int process) { previous_.erase(process); }
  // Of the process's last sample.
  std::optional<double> gpu_busy(int process) const;

 private:
  struct Previous {
    int64_t time_ns = 0, cpu_time_ns = 0;
    std::optional<double> gpu_busy;
  };

  RunWriter& writer_;
  int64_t origin_ns_;
  Machine machine_;
  OomWitness oom_;
  std::map<int, Previous> previous_;
};

}  // namespace torchpulse
