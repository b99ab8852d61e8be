#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/span_notes.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {

Findings cache_flush(const RuleInput& input) {
  const HiddenCost cost = hidden_cost(input, "cache-flush");
  if (!input.on_gpu() || cost.time <= 0) return {};
  const MeanStep& step = input.step;
  // The model must then get its memory from the driver again, which is taken to last as long as giving it back.
  const double allocating = std::min(cost.time, 0.75 * (step.phase[Phase::forward] + step.phase[Phase::backward]));
  // Much of a flush is a wait for the GPU's work, so only idle time counts, and only what has no other cause. If the
  // step also reads a value, the GPU would still be idle during the next batch.
  const double idle_anyway = hidden_cost(input, "forced-gc").time + (step.waits >= 0.5 ? step.phase[Phase::data] : 0);
  auto finding = time_finding(input, std::min(cost.time + allocating, recoverable(input, step.time) - idle_anyway));
  if (!finding) return {};

  finding->location = cost.location;
  finding->evidence = fmt::format(
      "This line empties the GPU's memory cache {}. Each call waits for the GPU and takes {}, and the next step must "
      "get its memory from the driver again.",
      how_often(cost.calls), format_duration(cost.time / cost.calls));
  if (step.gpu) {
    finding->evidence += fmt::format(" That leaves the GPU idle about {}.",
                                     share_of_step(input, finding->lost_share.value_or(0) * step.time));
  } else {
    finding->evidence += " The GPU's own time is unknown, so some of that may be no loss.";
    finding->expected_speedup.reset();
  }
  finding->advice =
      "Remove the empty_cache() call, or make it only every few hundred steps. PyTorch reuses its cached memory, and "
      "empties the cache by itself before it runs out.";
  return {*finding};
}

}  // namespace torchpulse::rules
