#pragma once

#include <functional>

#include "analysis/report.h"
#include "present/export/step_table.h"

namespace torchpulse::exports {

// The records of one rank's event file. Each call gives only what the calls before did not.
class EventStream {
 public:
  using Sink = std::function<void(std::string_view record)>;

  // A loss or a sensor reading may come this long after its step.
  static constexpr int64_t kLateNs = 15'000'000'000;
  // The latest steps of a live run can still grow.
  static constexpr int64_t kUnfinishedSteps = 2;
  // From this step on, times and sensor readings are written ten times a second at most.
  static constexpr int64_t kThinFromStep = 20'000;

  void write(const Run& run, const Rank& rank, const Report& report, const Sink& sink);

  // How many of the steps seen so far may still gain a value.
  int64_t open_steps() const { return seen_steps_ - settled_steps_; }

 private:
  void write_scalars(const Run& run, const Rank& rank, const Sink& sink);
  void write_requests(const Run& run, const Rank& rank, const Sink& sink);
  void write_tokens(const Run& run, const Report& report, const Sink& sink);
  void write_findings(const Run& run, const Report& report, const Sink& sink);

  bool begun_ = false;
  StepSource source_ = StepSource::none;
  int64_t seen_steps_ = 0, settled_steps_ = 0;
  int64_t last_request_ = 0, last_request_ns_ = 0;
  std::map<std::string, int64_t> next_step_;  // by tag; 0 until a value has been written
  std::string findings_key_;
};

}  // namespace torchpulse::exports
