#include <fmt/format.h>

#include "analysis/rules/rules.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {

// A round that Python's overhead bounds is as long with a cache, so only slow ones make it a warning.
Findings no_cache(const RuleInput& input) {
  constexpr double kFewestRounds = 8, kSlowRound = 5 * kMillisecond, kBusy = 0.7;
  if (!input.requests || !input.requests->lack_a_cache) return {};
  const RequestFigures& figures = input.requests->kinds.front().figures;
  if (!(figures.rounds >= kFewestRounds)) return {};
  const double round = 1e6 * figures.median_ms.value_or(0) / figures.rounds.value_or(1);
  const bool is_slow = round >= kSlowRound && (input.on_cpu() || input.summary.gpu_busy >= kBusy);
  return {{.severity = is_slow ? Severity::warning : Severity::info,
           .location = location_of(input.slowest_site(Phase::forward)),
           .evidence = fmt::format("For each of a request's {:.0f} new tokens, the model reads the whole text again.",
                                   figures.rounds.value_or(0)),
           .advice = input.requests->by_library
                         ? "Pass use_cache=True to generate(). A model's saved configuration may have it off."
                         : "If the model is causal, keep attention's keys and values, or a recurrent layer's state, "
                           "from one call to the next, and give the model only the new token. The longer the text, the "
                           "more that gains.",
           .weight = 0.9}};
}

}  // namespace torchpulse::rules
