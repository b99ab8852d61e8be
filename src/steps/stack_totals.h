#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "steps/step_part.h"

namespace torchpulse::steps {

// What the stack sampler has seen over the steps so far.
class StackTotals {
 public:
  void add(const StepPart& step) {
    ++steps_;
    for (const auto& [sample, phase] : step.samples) {
      Key key{sample.site, sample.caller, sample.detail, sample.traits, phase};
      // Site 0 is no line, and takes what does not fit.
      if (totals_.size() >= kMaxStacks && !totals_.contains(key)) key = {.phase = phase};
      Total& total = totals_.try_emplace(key, Total{.number = std::ssize(totals_)}).first->second;
      ++total.samples;
      total.steps += std::exchange(total.last_step, steps_) != steps_;
      int64_t& weight_ns = total.weights_ns[static_cast<size_t>(sample.activity)];
      weight_ns = std::min(weight_ns + sample.weight_ns, int64_t{1} << 56);
      total.changed = true;
    }
  }

  // The next write_changes() writes them all.
  void touch() {
    for (auto& entry : totals_) entry.second.changed = true;
  }

  // For each that has changed, calls write(a stable key, the stack without its texts, and the numbers of its line, its
  // caller and its detail).
  template <typename Write>
  void write_changes(Write write) {
    for (auto& [key, total] : totals_) {
      if (!std::exchange(total.changed, false)) continue;
      const auto [python_ns, native_ns, blocked_ns, queued_ns] = total.weights_ns;
      write(total.number,
            Stack{.phase = key.phase,
                  .in_pytorch = (key.traits & wire::Sample::kInPyTorch) != 0,
                  .without_pytorch = (key.traits & wire::Sample::kWithoutPyTorch) != 0,
                  .in_library = (key.traits & wire::Sample::kInLibrary) != 0,
                  .after_backward = (key.traits & wire::Sample::kAfterBackward) != 0,
                  .samples = total.samples,
                  .steps = total.steps,
                  .python_ns = python_ns,
                  .native_ns = native_ns,
                  .blocked_ns = blocked_ns,
                  .queued_ns = queued_ns},
            key.site, key.caller, key.detail);
    }
  }

 private:
  static constexpr size_t kMaxStacks = 1024;
  struct Key {
    uint32_t site = 0, caller = 0, detail = 0;
    uint8_t traits = 0;
    Phase phase{};
    auto operator<=>(const Key&) const = default;
  };
  struct Total {
    int64_t number = 0, samples = 0, steps = 0, last_step = 0;
    std::array<int64_t, 4> weights_ns{};  // by activity
    bool changed = false;
  };

  std::map<Key, Total> totals_;
  int64_t steps_ = 0;
};

}  // namespace torchpulse::steps
