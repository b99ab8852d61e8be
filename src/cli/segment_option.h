#pragma once

#include <cmath>

#include "analysis/segments.h"
#include "base/error.h"
#include "cli/arguments.h"

namespace torchpulse {

// --segment N
class SegmentOption {
 public:
  explicit SegmentOption(Arguments& arguments) {
    arguments.number("--segment", "N", number_, 1, 1e9, "Only this segment of the run, such as one model of a sweep");
  }
  SegmentOption(const SegmentOption&) = delete;
  SegmentOption& operator=(const SegmentOption&) = delete;

  Run apply(Run run) const {
    if (!number_) return run;
    if (*number_ != std::floor(*number_)) throw Error("--segment takes a whole number, as the run's report lists them");
    return numbered_view(run, static_cast<int64_t>(*number_));
  }

 private:
  std::optional<double> number_;
};

}  // namespace torchpulse
