#include <fmt/format.h>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

std::string read_sentence(const Site& site, double calls_per_step) {
  if (site.call == "nonzero") {
    return fmt::format(
        " This line waits {} for a size or an index that only the GPU knows, as with a boolean mask, nonzero or "
        "unique.",
        how_often(calls_per_step));
  }
  const std::string what = site.call == "synchronize" ? "waits for the GPU"
                           : site.call == "bool"      ? "tests a GPU value"
                                                      : fmt::format("reads a GPU value ({})", site.call);
  return fmt::format(" This line {} {}.", what, how_often(calls_per_step));
}

std::string read_advice(const RuleInput& input, const Site* site, double calls_per_step) {
  if (site && site->call == "synchronize") return "Remove the synchronize call, or make it only where you take a time.";
  if (site && site->call == "nonzero") {
    return fmt::format(
        "{}Keep shapes fixed: in place of x[mask], use x * mask, torch.where(mask, x, 0) or masked_fill, and divide "
        "by mask.sum() for a mean.",
        calls_per_step >= kReadsOfALoop ? "Replace the loop with operations on the whole batch. " : "");
  }
  if (calls_per_step >= 4) {
    return "Work on the whole tensor on the GPU (sum, torch.where, masks) in place of one value at a time, and read "
           "the result once.";
  }
  const auto logging = input.option(TrainingOption::log_interval);
  if (!logging)
    return "Keep running totals on the GPU (total += loss.detach()) and read them only every 50 steps or so.";
  if (const auto filter = input.option(TrainingOption::no_nan_filter))
    return fmt::format("Raise {} and set {}; call no .item() in the model.", logging->name, filter->phrase());
  return fmt::format("Pass tensors to self.log without .item(), and raise {} and the progress bar's refresh_rate.",
                     logging->mention());
}

}  // namespace

Findings sync_bound(const RuleInput& input) {
  const double lost = lost_to_reads(input);
  auto finding = time_finding(input, lost);
  if (!finding) return {};
  // Not the longest wait: the first read of a step waits for all of the GPU's work, and wastes none of it.
  const Site* site = input.costliest_site(Phase::sync, [&](const Site& site) {
    return static_cast<double>(site.idle_ns) + static_cast<double>(site.calls) * round_trip(input);
  });
  const double calls = site ? input.per_step(static_cast<double>(site->calls)) : 0;
  finding->location = location_of(site);
  finding->evidence = fmt::format("Reads empty the GPU's queue and leave it idle {}.", share_of_step(input, lost));
  if (calls > 0) finding->evidence += read_sentence(*site, calls);
  finding->advice = read_advice(input, site, calls);
  return {*finding};
}

}  // namespace torchpulse::rules
