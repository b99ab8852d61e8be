// Costly host code, as a user would put it: the lines of one function, one callback, or one stretch of the loop.
#pragma once

#include "analysis/rules/host_time.h"

namespace torchpulse::rules {

struct SlowCode {
  const HostLine* costliest = nullptr;
  double time = 0;          // nanoseconds a step
  double time_on_line = 0;  // the part of it on the costliest line
  int64_t samples = 0;
  int64_t steps = 0;  // with a sample, at least
};

// Groups the lines, which come the costliest first. So do the groups.
std::vector<SlowCode> group_lines(const RuleInput& input, const std::vector<const HostLine*>& lines);

// "This line, in the callback `Logger.on_log`,"
std::string subject_words(const SlowCode& code);

// " The time goes to `sklearn.metrics.f1_score`."
std::string work_sentence(const RuleInput& input, const SlowCode& code);

// Adds to a finding on a DataLoader without workers which line of its Dataset takes the time. If that line can probably
// be made cheaper, it becomes the finding's line.
void name_dataset_line(const RuleInput& input, Finding& finding);

}  // namespace torchpulse::rules
