#include "store/plan.h"

#include <algorithm>

#include "base/clock.h"

namespace torchpulse {

std::optional<Outlook> outlook_by(const std::optional<PlanNote>& plan, int64_t counted_steps, int64_t all_steps,
                                  int64_t last_event_ns) {
  constexpr int64_t kShortestPaced = 500 * kMillisecond;
  // A loop over sys.maxsize is a way to write one without end.
  constexpr int64_t kMostSteps = 1'000'000'000'000;
  constexpr double kLongestNs = 1e18;
  if (!plan || !plan->steps_left || *plan->steps_left > kMostSteps || plan->step < 0) return std::nullopt;
  const int64_t steps_since = all_steps - 1 - plan->step;
  const int64_t left = *plan->steps_left - steps_since;
  if (left < 0 || counted_steps <= 0) return std::nullopt;
  Outlook outlook{.steps = counted_steps, .total_steps = counted_steps + left, .at_most = plan->at_most.is_true()};
  // The mean since the plan was made holds the loop's evaluations and checkpoints, and leaves out its warm-up.
  const int64_t time_since_ns = last_event_ns - std::max<int64_t>(plan->time_ns, 0);
  if (left > 0 && steps_since > 0 && time_since_ns >= kShortestPaced) {
    const double step_ns = static_cast<double>(time_since_ns) / static_cast<double>(steps_since);
    outlook.time_left_ns = static_cast<int64_t>(std::min(step_ns * static_cast<double>(left), kLongestNs));
  }
  return outlook;
}

}  // namespace torchpulse
