#pragma once

#include <list>

#include "base/json.h"
#include "sensors/apple/raw.h"
#include "sensors/apple/sensor_child.h"

namespace torchpulse::apple {

// Takes raw samples through child processes, so that a private interface that crashes or hangs costs only its own
// readings. The part to blame moves to a process of its own, where it is tried again ever more rarely.
class Sampler {
 public:
  explicit Sampler(ChildOptions options);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;

  // False while the parts are being opened.
  bool ready();
  // One sample of a snapshot. A part that takes longer than `wait_ns` goes into the next one.
  Json sample(int64_t wait_ns);

  const StaticInfo& facts() const { return facts_; }
  const Json& raw_facts() const { return raw_facts_; }

 private:
  void pump();
  void take(const Part& part, Json line);
  void await(std::vector<SensorChild*> asked, int64_t deadline_ns);

  const ChildOptions options_;
  std::list<SensorChild> children_;
  StaticInfo facts_;
  Json raw_facts_ = Json::object();
  std::map<std::string, Json> answers_;          // by part, since the last sample
  std::map<std::string, std::string> problems_;  // by part, why it would be missing
};

}  // namespace torchpulse::apple
