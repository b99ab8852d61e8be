// The one schedule of close looks: a few whole steps in which dearer things are measured, early and then ever more
// rarely.
#pragma once

#include <algorithm>

#include "base/clock.h"

namespace torchpulse::loops {

class LookSchedule {
 public:
  static constexpr int64_t kSteps = 4;
  enum class Action : uint8_t { none, begin, end };

  LookSchedule() = default;
  explicit LookSchedule(int64_t warm_up_steps) : warm_up_steps_(warm_up_steps) {}

  // Another rule holds from now on. True if that spoils a look, which has then ended.
  bool restart() {
    const bool spoiled = looking_;
    looking_ = false;
    steps_ = 0;
    if (looks_ >= kPromptLooks) return spoiled;
    due_ns_ = 0;
    gap_ns_ = kFirstGap;
    return spoiled;
  }

  // The last look saw no ordinary steps, or the steps have changed since. False if it must do, since there have been so
  // many.
  bool repeat_soon() {
    if (looks_ >= kPromptLooks) return false;
    due_ns_ = 0;
    gap_ns_ = std::max(gap_ns_ / 2, kFirstGap);
    return true;
  }

  // Called at the same point of each step.
  Action after_step(int64_t time_ns) {
    ++steps_;
    if (looking_) {
      looking_ = steps_ < last_step_;
      return looking_ ? Action::none : Action::end;
    }
    if (steps_ < warm_up_steps_ || time_ns < due_ns_) return Action::none;
    looking_ = true;
    ++looks_;
    last_step_ = steps_ + kSteps;
    due_ns_ = time_ns + gap_ns_;
    gap_ns_ = std::min(2 * gap_ns_, kLongestGap);
    return Action::begin;
  }

  // Until then after_step() has nothing to do but count, and count_quiet_step() can take its place.
  int64_t quiet_until_ns() const { return looking_ ? 0 : due_ns_; }
  void count_quiet_step() { ++steps_; }

  // The whole steps that the present look has seen.
  int64_t steps_seen() const { return looking_ ? steps_ + kSteps - last_step_ : 0; }

 private:
  // A sweep of hundreds of models must not pay for a look at each.
  static constexpr int kPromptLooks = 8;
  static constexpr int64_t kFirstGap = 20 * kSecond, kLongestGap = 120 * kSecond;

  int64_t warm_up_steps_ = 3;  // of a segment, ahead of the first look at it
  int64_t steps_ = 0, last_step_ = 0;
  int64_t due_ns_ = 0, gap_ns_ = kFirstGap;
  int looks_ = 0;
  bool looking_ = false;
};

}  // namespace torchpulse::loops
