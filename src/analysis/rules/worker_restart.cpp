#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "analysis/rules/worker_costs.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// `lost` is for one step, and `each` for one restart.
std::optional<Finding> restart_finding(const RuleInput& input, const LoaderNote& loader, double lost, double each) {
  auto finding = time_finding(input, recoverable(input, lost));
  if (!finding) return std::nullopt;
  const WorkerCosts costs(input, loader);
  const bool evaluates = loader.training.is_false() && input.trains();
  finding->location = line_of_loader(input, loader, "constructor");
  if (!finding->location) finding->location = loader.location;
  finding->evidence =
      fmt::format("The DataLoader starts its {} again for every {}, which took {} each time and {} of the run.",
                  counted(static_cast<double>(loader.num_workers.value_or(0)), "worker"),
                  evaluates ? "evaluation" : "epoch", format_duration(each), format_share(lost / input.step.time));
  if (costs.kind.imports_script) finding->evidence += " Each new worker imports the script anew.";
  if (costs.kind.stops_slowly)
    finding->evidence += fmt::format(" PyTorch can take {:.0f} s to stop each old one.", kWorkerStopTimeoutS);
  const std::string persistence = input.option(TrainingOption::persistent_workers)->phrase("True");
  finding->advice = costs.made_anew ? fmt::format(
                                          "The script makes this DataLoader anew each time. Make it once, before "
                                          "the loop, and set {}. If you cannot, try fewer workers or none.",
                                          persistence)
                                    : fmt::format("Set {}.", persistence);
  return finding;
}

std::optional<Finding> restarts_in_training(const RuleInput& input) {
  const Restarts restarts = worker_restarts(input);
  if (restarts.count == 0 || !input.loader) return std::nullopt;
  const double each = restarts.time * static_cast<double>(input.step.count) / static_cast<double>(restarts.count);
  return restart_finding(input, *input.loader, restarts.time, each);
}

// A pass waits for its first batch even if the workers persist. Forked ones start so quickly that this wait may be
// most of `each`, so what the later batches take is deducted. With no later batch, only the forks are sure.
double restart_of_forked_workers(const RuleInput& input, const LoaderNote& loader, double passes, double each) {
  double forking = 0;
  for (const Site& site : input.rank.sites) {
    const bool is_its =
        loader.location && site.location.file == loader.location->file && site.location.line == loader.location->line;
    if (is_its && site.call == "iter" && site.calls > 0 && site.phase == Phase::evaluation)
      forking = static_cast<double>(site.time_ns) / static_cast<double>(site.calls);
  }
  const double rounds =
      std::ceil(static_cast<double>(loader.length.value_or(0)) / static_cast<double>(loader.num_workers.value_or(1)));
  if (rounds < 2) return std::min(forking, each);
  const double pass = input.step.phase[Phase::evaluation] * static_cast<double>(input.rank.step_count()) / passes;
  return std::max(each - std::max(pass - each, 0.0) / (rounds - 1), std::min(forking, each));
}

// A loader that is made anew has a note for each pass, so those of one line are taken together.
Findings restarts_in_evaluation(const RuleInput& input) {
  struct Total {
    LoaderNote latest;
    double passes = 0, time = 0;
  };
  std::map<std::pair<std::string, int>, Total> totals;
  for (const LoaderNote& loader : notes_of<LoaderNote>(input.rank)) {
    if (!loader.training.is_false() || !(loader.num_workers > 0) || !loader.passes || !input.trains()) continue;
    const Location place = loader.location.value_or(Location());
    Total& total = totals[{place.file, place.line}];
    total.latest = loader;
    total.passes += static_cast<double>(*loader.passes);
    total.time += static_cast<double>(loader.restart_ns.value_or(0));
  }
  Findings findings;
  for (const auto& [place, total] : totals) {
    const WorkerCosts costs(input, total.latest);
    if (total.passes < 2 || !restarts_workers(total.latest)) continue;
    const double most = costs.longest_cycle(static_cast<double>(total.latest.num_workers.value_or(0)));
    double each = std::min(total.time / total.passes, most);
    if (!costs.kind.imports_script) each = restart_of_forked_workers(input, total.latest, total.passes, each);
    const double lost = std::min(input.per_step(each * (total.passes - 1)), input.step.phase[Phase::evaluation]);
    if (const auto finding = restart_finding(input, total.latest, lost, each)) findings.push_back(*finding);
  }
  return findings;
}

// A loop that is left early stops its workers outside any call of the loader, which shows only as a pause.
std::optional<Finding> stops_after_a_break(const RuleInput& input) {
  std::optional<LoaderNote> largest;
  for (const LoaderNote& loader : notes_of<LoaderNote>(input.rank)) {
    const bool is_repeated = loader.passes >= 2 || loader.made_anew.is_true();
    if (is_repeated && restarts_workers(loader) && (!largest || loader.num_workers >= largest->num_workers))
      largest = loader;
  }
  if (!largest) return std::nullopt;
  const double longest = static_cast<double>(largest->num_workers.value_or(0)) * kWorkerStopTimeoutS * kSecond;
  const auto& steps = input.rank.steps;
  double count = 0, time = 0;
  std::optional<Location> place;
  for (const StallNote& stall : notes_of<StallNote>(input.rank)) {
    const auto step = std::partition_point(steps.begin(), steps.end(),
                                           [&stall](const Step& one) { return one.end_ns() < stall.time_ns; });
    if (!is_stopping_workers(stall) || step == steps.end() || step->start_ns > stall.time_ns) continue;
    count += 1;
    time += std::min(static_cast<double>(step->duration_ns()), longest);
    place = stall.location;
  }
  if (count == 0) return std::nullopt;
  auto finding = restart_finding(input, *largest, input.per_step(time), time / count);
  if (finding && place) finding->location = place;
  return finding;
}

}  // namespace

Findings worker_restart(const RuleInput& input) {
  Findings findings = restarts_in_evaluation(input);
  if (const auto finding = restarts_in_training(input)) findings.push_back(*finding);
  if (!findings.empty()) return findings;
  const auto finding = stops_after_a_break(input);
  return finding ? Findings{*finding} : Findings();
}

}  // namespace torchpulse::rules
