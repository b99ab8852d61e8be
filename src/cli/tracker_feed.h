// Our side of `run --wandb` and `--mlflow`. The trackers' own code runs only in the script's process, where
// python/torchpulse/_trackers takes what it sends from files in a private folder:
//
//   live          the latest figures; we replace it every few seconds
//   request-PID   a tracker's run is ending. It holds the Unix time at which that began, and we delete it when we see
//   it answer-PID    the figures of that run sent-NAME     the tracker has got something failed-NAME   the error with
//   which sending ended
#pragma once

#include "analysis/report.h"
#include "record/recorder.h"

namespace torchpulse {

class TrackerFeed {
 public:
  // Adds the plug-in and its environment to `options`. `trackers` are "wandb" and "mlflow".
  TrackerFeed(std::vector<std::string> trackers, RecordOptions& options);

  void publish(const Run& run, const Report& report) const;
  // Whether a process now waits for answer().
  bool take_requests();
  void answer(const fs::path& run_folder);
  // A sentence for each tracker that has got nothing, or not everything.
  std::vector<std::string> complaints() const;

 private:
  std::vector<std::string> trackers_;
  TemporaryFolder folder_;
  std::map<std::string, int64_t> requests_;  // by pid: when its tracker's run began
};

}  // namespace torchpulse
