#pragma once

#include <functional>
#include <utility>

#include "steps/step_part.h"

namespace torchpulse::steps {

// Joins the parts of a segment into its steps.
class StepJoiner {
 public:
  using Sink = std::function<void(const StepPart& step)>;
  explicit StepJoiner(Sink sink) : sink_(std::move(sink)) {}

  // Takes the part's content.
  void add(StepPart& part) {
    if (joins(part)) {
      held_.absorb(part);
      ++held_parts_;
      return;
    }
    flush();
    std::swap(held_, part);
    held_parts_ = 1;
  }

  // Passes on the step that further parts could have joined.
  void flush() {
    if (held_parts_ == 0) return;
    sink_(held_);
    ++steps_;
    usual_parts_ = std::exchange(held_parts_, 0);
  }

  // The steps that have not reached the sink, if `last`, which may be null, ended the segment.
  std::vector<StepPart> remainder(const StepPart* last) const {
    std::vector<StepPart> steps;
    if (held_parts_ > 0) steps.push_back(held_);
    if (last && joins(*last)) {
      steps.back().absorb(*last);
    } else if (last) {
      steps.push_back(*last);
    }
    return steps;
  }

  // The number, over all segments, of the step that `open`, the part being built, belongs to.
  int64_t step_of(const StepPart& open) const {
    if (held_parts_ == 0) return steps_;
    const bool begins = open.has_mark ? open.begins_step : open.fresh_batch || held_parts_ >= usual_parts_;
    return steps_ + (begins ? 1 : 0);
  }

 private:
  bool joins(const StepPart& part) const { return held_parts_ > 0 && !part.begins_step; }

  Sink sink_;
  StepPart held_;
  int64_t held_parts_ = 0, usual_parts_ = 0;
  int64_t steps_ = 0;
};

}  // namespace torchpulse::steps
