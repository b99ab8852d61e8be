#include <fmt/format.h>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {

Findings worker_restart(const RuleInput& input) {
  const Restarts restarts = worker_restarts(input);
  auto finding = time_finding(input, recoverable(input, restarts.time));
  if (!finding) return {};
  const double each = restarts.time * static_cast<double>(input.step.count) / static_cast<double>(restarts.count);
  const bool spawned = input.loader->start_method == "spawn" || input.loader->start_method == "forkserver";
  finding->location = location_of(input.loader);
  finding->evidence = fmt::format(
      "The DataLoader starts its {} again for every epoch, which took {} each time and {} of the run.{}",
      counted(static_cast<double>(*input.workers()), "worker"), format_duration(each),
      format_share(restarts.time / input.step.time), spawned ? " Each new worker imports the script anew." : "");
  finding->advice = fmt::format("Set {}.", input.option(TrainingOption::persistent_workers)->phrase("True"));
  return {*finding};
}

}  // namespace torchpulse::rules
