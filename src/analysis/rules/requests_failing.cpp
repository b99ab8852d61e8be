#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/rules.h"
#include "base/units.h"

namespace torchpulse::rules {

Findings requests_failing(const RuleInput& input) {
  constexpr double kWarningShare = 0.1;
  const std::vector<Request>& all = input.rank.requests;
  const int64_t failed = failed_requests(input.rank);
  // The error that ends a script is there to be read.
  const bool ended_it = !all.empty() && all.back().has(Request::kFailed) && input.info.status == Status::failed;
  if (failed == (ended_it ? 1 : 0)) return {};
  const double share = static_cast<double>(failed) / static_cast<double>(all.size());
  return {{.severity = failed > 1 && share >= kWarningShare ? Severity::warning : Severity::info,
           .evidence = fmt::format("{} of {} requests raised an error, and the script went on. The figures of the "
                                   "requests leave them out.",
                                   format_count(failed), format_count(std::ssize(all))),
           .advice = "Unless the script ends requests that way on purpose, print the errors where it catches them.",
           .weight = share}};
}

}  // namespace torchpulse::rules
