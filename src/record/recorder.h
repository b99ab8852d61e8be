#pragma once

#include <functional>

#include "launch/launch.h"
#include "store/progress.h"
#include "store/run.h"

namespace torchpulse {

struct RecordOptions {
  Command command;  // from user_command(); what attaches the probe is added to its environment
  fs::path folder;  // created; it must hold no run
  std::string name;
  std::string gpu_timing = "auto";
  std::map<std::string, std::string> settings;  // stored as RunInfo::settings
  std::vector<std::string> plugins;             // as in Launch
  const Sandbox* sandbox = nullptr;
  bool keep_events = false;  // in a file beside the run's
  // Stand in for the command: pass on the signals that are sent to us. Off, the caller's own handlers stay.
  bool relay_signals = false;
  // Called after each write, about twice a second. False kills the command.
  std::function<bool(const Progress&)> on_progress;
  // Called about ten times a second. True has all that is known written at once. It must not throw.
  std::function<bool()> is_awaited;
};

// Runs the command to its end and stores the run. Throws Error, leaving nothing behind, if it cannot start or its
// Python has no torch. Once the command runs, nothing that fails here disturbs it.
Exit record(const RecordOptions& options);

}  // namespace torchpulse
