// Made-up runs, for the cases that no recording has.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analysis/report.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
constexpr Phase kData = Phase::data, kTransfer = Phase::transfer, kForward = Phase::forward,
                kBackward = Phase::backward, kSync = Phase::sync, kCheckpoint = Phase::checkpoint,
                kCommunication = Phase::communication, kOther = Phase::other;

using Milliseconds = std::map<Phase, double>;
using Fields = decltype(Note::fields);

inline int64_t ms(double value) { return static_cast<int64_t>(value * kMillisecond); }

class Scenario {
 public:
  Run run;

  explicit Scenario(const std::string& device) {
    run.info = {.status = Status::finished,
                .system = device == "mps" ? "macos" : "linux",
                .cpu_cores = 16,
                .host_memory_bytes = 32 * kGiB};
    run.ranks.push_back({.torch_version = "2.14.0", .source = StepSource::optimizer});
    rank().device = {.type = device, .available = device};
    if (device != "cpu") rank().device.memory_limit_bytes = 24 * kGiB;
    if (device == "cuda") rank().device.capability = "8.6";
  }

  Rank& rank() { return run.ranks.back(); }
  int64_t now() { return rank().steps.empty() ? 0 : rank().steps.back().end_ns(); }

  // Each step has a sensor sample at its end.
  Scenario& steps(int count, const Milliseconds& phases, const std::function<void(Step&, int)>& change = {}) {
    for (int i = 0; i < count; ++i) {
      Step step{.start_ns = now(), .samples = 32, .shape = 1};
      for (const auto& entry : phases) step.phase_ns[entry.first] = ms(entry.second);
      if (change) change(step, i);
      rank().steps.push_back(step);
      rank().sensors.push_back({.time_ns = now()});
      rank().last_event_ns = run.info.duration_ns = now();
    }
    return *this;
  }

  Scenario& sensors(const std::function<void(SensorSample&, int)>& change) {
    int i = 0;
    for (SensorSample& sample : rank().sensors) change(sample, i++);
    return *this;
  }

  Scenario& busy(double share) {
    return sensors([share](SensorSample& sample, int) { sample.gpu_busy = share; });
  }

  // One sample for each step.
  Scenario& memory(const std::function<void(MemorySample&, int64_t)>& change) {
    int64_t i = 0;
    for (const Step& step : rank().steps) {
      change(rank().memory.emplace_back(MemorySample{.time_ns = step.end_ns(), .step = rank().first_step + i}), i);
      ++i;
    }
    return *this;
  }

  // The figures are for one step.
  Scenario& site(int line, Phase phase, const std::string& call, double calls, double time_ms, double idle_ms = 0,
                 int64_t bytes = 0) {
    const int64_t count = rank().step_count() - 1;
    const auto all = static_cast<double>(count);
    rank().sites.push_back({.location = {.file = "train.py", .line = line},
                            .phase = phase,
                            .call = call,
                            .calls = static_cast<int64_t>(calls * all),
                            .steps = count,
                            .time_ns = ms(time_ms * all),
                            .idle_ns = ms(idle_ms * all),
                            .bytes = bytes * count});
    return *this;
  }

  Scenario& note(const std::string& kind, Fields fields, int line = 0, int64_t step = 0) {
    Note& note = rank().notes.emplace_back(Note{.kind = kind, .step = step, .fields = std::move(fields)});
    if (line > 0) note.location = {.file = "train.py", .line = line};
    const auto index = static_cast<size_t>(step - rank().first_step);
    note.time_ns = index < rank().steps.size() ? rank().steps[index].start_ns + 1 : now() + 1;
    return *this;
  }

  Scenario& framework(const std::string& name) { return note("framework", {{"name", name}}); }

  std::vector<Finding> findings() const { return analyze(run).findings; }

  // The ids of the warnings and critical findings, in order.
  std::vector<std::string> problems() const {
    std::vector<std::string> ids;
    for (const Finding& finding : findings()) {
      if (finding.severity != Severity::info) ids.push_back(finding.id);
    }
    return ids;
  }

  Finding first() const { return findings().at(0); }
};

inline int line_of(const Finding& finding) { return finding.location ? finding.location->line : 0; }

}  // namespace torchpulse
