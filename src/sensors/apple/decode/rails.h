// Power and bandwidth, from counters of energy and bytes.
#pragma once

#include <tuple>

#include "sensors/apple/decode/channels.h"
#include "sensors/apple/decode/maybe.h"

namespace torchpulse::apple {

// The rate of one counter. macOS 27 publishes some in batches, so it goes by the time of publication where there is
// one.
class Meter {
 public:
  struct Rate {
    Maybe<double> per_second;
    bool still = false;  // the counter has not moved since the sample before
  };

  // `never_rests` says that no change means no news, not a rate of zero.
  Rate advance(const Channel& channel, int64_t time_ns, double tick_hz, bool never_rests);

 private:
  struct Point {
    int64_t count, ticks, time_ns;
  };

  Maybe<double> rate_at(const Point& now, double gap_s, double tick_hz, bool never_rests);

  std::optional<Point> base_;  // where the next rate starts
  std::optional<Point> last_;
  std::optional<double> held_;  // the rate that ended at base_
};

struct RailRates {
  Maybe<double> gpu_w, cpu_w, ane_w, dram_w, bandwidth_gb_s;
};

class Rails {
 public:
  // `gpu_idle` says that the GPU was off for the whole interval.
  RailRates advance(const StaticInfo& facts, const Sample& sample, bool gpu_idle);

 private:
  // By group and name, and by occurrence, as names repeat on an Ultra.
  std::map<std::tuple<std::string, std::string, int>, Meter> meters_;
};

}  // namespace torchpulse::apple
