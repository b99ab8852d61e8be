#include <fmt/format.h>

#include <cmath>

#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

std::string divergence_advice(const RuleInput& input, bool ever_finite) {
  if (!ever_finite) {
    return "Check the inputs and labels for NaN, and the loss for log(0) or a division by 0. "
           "torch.autograd.set_detect_anomaly(True) names the operation.";
  }
  std::string clipping =
      input.framework == Framework::accelerate ? "accelerator.clip_grad_norm_" : "torch.nn.utils.clip_grad_norm_";
  if (const auto option = input.option(TrainingOption::gradient_clipping)) clipping = option->phrase("1.0");
  std::string advice =
      fmt::format("Check that step's batch for NaN, lower the learning rate, or clip gradients with {}.", clipping);
  if (input.model && input.model->autocast == "float16") advice += " float16 overflows at 65,504; bfloat16 does not.";
  return advice;
}

}  // namespace

Findings loss_not_finite(const RuleInput& input) {
  const Step *first_bad = nullptr, *last_good = nullptr, *last = nullptr;
  double bad = 0;
  for (const Step& step : input.rank.steps) {
    if (!step.has_loss) continue;
    last = &step;
    if (!std::isfinite(step.loss)) {
      bad += 1;
      if (!first_bad) first_bad = &step;
    } else if (!first_bad) {
      last_good = &step;
    }
  }
  if (!first_bad) return {};
  const auto number = [&](const Step* step) {
    return format_count(input.rank.first_step + (step - input.rank.steps.data()));
  };
  const bool recovered = std::isfinite(last->loss);
  const bool began_earlier = !last_good && input.rank.first_step > 0;

  Finding finding{.severity = recovered ? Severity::warning : Severity::critical,
                  .location = location_of(input.slowest_site(Phase::backward)),
                  .weight = 0.98};
  finding.evidence = fmt::format("The loss was {} {} at step {}", began_earlier ? "already" : "first seen to be",
                                 std::isnan(first_bad->loss) ? "NaN" : "infinite", number(first_bad));
  if (last_good)
    finding.evidence += fmt::format(", after {} at step {}", format_number(last_good->loss), number(last_good));
  finding.evidence += recovered ? fmt::format(". It was not finite in {}, and is finite again.", counted(bad, "step"))
                                : ". It has not recovered.";
  finding.advice = divergence_advice(input, last_good || began_earlier || recovered);
  return {finding};
}

}  // namespace torchpulse::rules
