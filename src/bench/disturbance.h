// What, other than the machine's own speed, may have shaped a benchmark's figures.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "sensors/reading.h"

namespace torchpulse::bench {

class Disturbances {
 public:
  // A reading from before the benchmark did any work.
  void before(const Reading& reading);
  // A reading over a part of it, during which the benchmark's process `pid` kept `own_cores` busy.
  void during(const Reading& reading, int pid, double own_cores);

  // One sentence for each kind.
  std::vector<std::string> warnings() const;

 private:
  void note_conditions(const Reading& reading);
  void note_other_cpu_work(const HostReading& host, double own_cores);

  std::map<std::string, std::string> by_kind_;
};

}  // namespace torchpulse::bench
