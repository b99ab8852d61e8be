#include <fmt/format.h>

#include "analysis/loss_trend.h"
#include "analysis/rules/not_finite_words.h"
#include "analysis/rules/rules.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// The learning rate's last value up to this step, and its highest after it, if that is far higher.
std::optional<std::pair<double, double>> rate_jump(const Rank& rank, int64_t step) {
  constexpr double kJump = 10;
  const auto rates = rank.scalars.find("learning_rate");
  if (rates == rank.scalars.end()) return std::nullopt;
  double before = 0, after = 0;
  for (const Point& point : rates->second) {
    if (point.step < step) before = point.value;
    if (point.step >= step) after = std::max(after, point.value);
  }
  return before > 0 && after >= kJump * before ? std::optional(std::pair(before, after)) : std::nullopt;
}

}  // namespace

Findings loss_diverging(const RuleInput& input) {
  // loss-not-finite tells of a divergence that ended in NaN.
  const auto divergence = ends_with_bad_loss(input.rank) ? std::nullopt : divergence_of(input.rank);
  if (!divergence) return {};
  Finding finding{.severity = divergence->is_explosive ? Severity::critical : Severity::warning,
                  .location = location_of(last_note<OptimizerNote>(input.rank)),
                  .advice = calm_the_updates(input),
                  .weight = 0.95};
  if (!finding.location) finding.location = location_of(input.slowest_site(Phase::backward));
  finding.evidence = fmt::format("The loss went from {} at step {} to {} at step {}.",
                                 format_number(divergence->before.value), format_count(divergence->before.step),
                                 format_number(divergence->last.value), format_count(divergence->last.step));
  if (const auto jump = rate_jump(input.rank, divergence->before.step)) {
    finding.evidence += fmt::format(" The learning rate rose from {} to {} in that time.", format_number(jump->first),
                                    format_number(jump->second));
    finding.advice = "Check the scheduler, or whatever else sets the learning rate, and keep the rate lower.";
  } else if (divergence->last.value < 0) {
    finding.advice =
        "The loss falls without bound. Check its sign, and that its inputs are what it expects: NLLLoss "
        "takes log-probabilities, and the labels of a binary loss lie between 0 and 1.";
  } else {
    finding.advice += " If it rose from the start, also check the scale of the inputs and the sign of the loss.";
  }
  return {finding};
}

}  // namespace torchpulse::rules
