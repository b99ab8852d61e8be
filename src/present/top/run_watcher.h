// The runs that are being recorded on this machine, as they stand now.
#pragma once

#include <map>

#include "analysis/finding.h"
#include "analysis/summary.h"
#include "base/files.h"
#include "store/progress.h"

namespace torchpulse::top {

// Rates and shares are those of the last few seconds of steps.
struct RankNow {
  int rank = 0;
  int pid = 0;
  bool local = true;  // not on another node
  int64_t steps = 0;
  std::optional<double> step_ms, steps_per_s, samples_per_s;
  std::optional<ByPhase<double>> phases;
  std::optional<double> loss, gpu_busy;
  std::optional<int64_t> allocated_bytes, reserved_bytes, process_bytes;
  std::optional<int64_t> since_step_ns;
  bool paused = false;  // the next step is long overdue; the rates are then 0
  std::optional<Outlook> outlook;
  std::optional<RequestPace> requests;                // unless it trains
  std::optional<double> tokens_per_s, padding_share;  // in training; the first without padding
};

struct RunNow {
  std::string id;  // the folder's name, made unique among the watched runs
  std::string folder, name, device;
  Status status = Status::running;
  int64_t start_unix_ns = 0, duration_ns = 0;
  std::vector<RankNow> ranks;
  std::vector<Finding> findings;
  std::vector<double> loss_trend;  // means over the steps that the findings cover, oldest first
  std::string problem;             // why the run could not be read this time
};

// `silence_ns` is how long ago the run was last written.
RankNow rank_now(Rank rank, const RunInfo& info, int64_t silence_ns);
std::vector<double> loss_trend(const Rank& rank);

// Loads only the end of each run, and less often if that proves dear, so its cost does not grow with the run.
class RunWatcher {
 public:
  // A run that has ended stays listed for `linger_ns`.
  explicit RunWatcher(int64_t linger_ns) : linger_ns_(linger_ns) {}

  // `live` is live_runs(). The oldest run comes first.
  std::vector<RunNow> update(const std::vector<fs::path>& live, int64_t time_ns);

 private:
  struct Watched {
    RunNow run;
    int64_t next_figures_ns = 0, next_findings_ns = 0;
    std::optional<int64_t> ended_ns;
  };

  void watch(const fs::path& folder);
  static void refresh(Watched& watched, int64_t time_ns);

  int64_t linger_ns_;
  std::map<fs::path, Watched> watched_;
};

}  // namespace torchpulse::top
