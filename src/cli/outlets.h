#pragma once

#include "analysis/new_warnings.h"
#include "cli/tracker_feed.h"
#include "launch/command_queue.h"

namespace torchpulse {

// Passes a run's findings and figures on while it is recorded: to the command of --on-finding, and to the script's
// trackers. It reads the end of the stored run, as any other reader would, and without either it does nothing.
class Outlets {
 public:
  // Adds to `options` what the trackers need. `options.folder` must be set.
  Outlets(const std::string& on_finding, const std::vector<std::string>& trackers, RecordOptions& options);

  // After each write of the run.
  void update(const Progress& progress);
  // Starts --on-finding's command for what is new. `is_final` once the run has ended.
  void announce(const Run& run, const Report& report, bool is_final);
  // Waits a few seconds at most for --on-finding's commands, and tells the user what did not get through.
  void finish();

 private:
  fs::path folder_;
  NewWarnings warnings_;
  std::optional<CommandQueue> commands_;
  std::optional<TrackerFeed> trackers_;
  int64_t next_read_ns_ = 0;
};

}  // namespace torchpulse
