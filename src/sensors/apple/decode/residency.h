// Busy share, clock and heat cap, from the time that the GPU spent in each performance state.
#pragma once

#include "sensors/apple/decode/maybe.h"

namespace torchpulse::apple {

// The MHz of the active states, in the table's own order. Empty if the bytes are not a table of clocks.
std::vector<double> decode_clock_table(const Bytes& table);
std::vector<double> gpu_clocks(const StaticInfo& facts);

// The time spent in each state of one of the GPU's channels since the sample before.
class StateTimer {
 public:
  explicit StateTimer(const char* channel) : channel_(channel) {}

  Maybe<std::vector<StateResidency>> advance(const std::vector<Channel>& channels);

 private:
  const char* channel_;
  std::vector<StateResidency> before_;
};

Maybe<double> busy_share(const std::vector<StateResidency>& spent);
Maybe<double> active_clock_mhz(const std::vector<StateResidency>& spent, const std::vector<double>& clocks);
Maybe<Throttle> heat_cap(const std::vector<StateResidency>& spent);

}  // namespace torchpulse::apple
