// What the training thread did on each line, from the samples of its stack. Times are nanoseconds a step.
#pragma once

#include <string>
#include <vector>

#include "analysis/finding.h"
#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

enum class HostWork : uint8_t {
  operators,  // PyTorch's, with the Python between them; also whatever cannot be told from them
  python,
  library,  // another than PyTorch
  waiting,  // for a file, the network, a lock or a sleep
  queued,   // for Python's lock, which another thread has
};

// One line's work of one kind, in one phase.
struct HostLine {
  const Stack* stack = nullptr;  // the costliest of those that it sums
  HostWork work = HostWork::operators;
  std::string callee;  // the library function under the line, if that is known
  double time = 0;
  double python_time = 0;           // the part of `time` with Python's lock
  bool is_beside_training = false;  // no gradient flows through it, and it is not the update either
  int64_t samples = 0;
  int64_t steps = 0;  // with a sample, at least

  const Location& location() const { return stack->location; }
  Phase phase() const { return stack->phase; }
};

class HostTime {
 public:
  // The time that the `known` findings account for is taken off the lines on which it was seen.
  HostTime(const RuleInput& input, const std::vector<Finding>& known);
  HostTime(const HostTime&) = delete;
  HostTime& operator=(const HostTime&) = delete;

  // The costliest first.
  const std::vector<HostLine>& lines() const { return lines_; }

  // The phase's time in `operators`. Time that no sample stands for counts only in the model's own phases. An
  // evaluation's wait for its batches does not count.
  double in_operators(Phase phase) const { return in_operators_[phase]; }

 private:
  // Returns the part of the loss for which there was no line.
  double take_off(const RuleInput& input, const Finding& finding);

  std::vector<Stack> from_sites_;
  std::vector<HostLine> lines_;
  ByPhase<double> in_operators_{};
};

constexpr std::array kPassesAndUpdate = {Phase::forward, Phase::backward, Phase::optimizer};

// The share of a step that the finding accounts for; 0 if it is not about time.
double lost_share_of(const Finding& finding);

// Null if there is none.
const Finding* find_finding(const std::vector<Finding>& findings, std::string_view id);

}  // namespace torchpulse::rules
