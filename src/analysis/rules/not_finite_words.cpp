#include "analysis/rules/not_finite_words.h"

#include <fmt/format.h>

#include "analysis/loss_trend.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

std::string origin_advice(const RuleInput& input, const NanOriginNote& origin) {
  if (origin.stage == "data") return "Clean or drop the samples that hold it, where they are made or loaded.";
  if (divergence_of(input.rank)) return calm_the_updates(input);
  if (origin.dtype == "float16") {
    return origin.stage == "update"
               ? "float16 is too narrow for an optimizer's state. Keep the weights in float32, and use torch.autocast."
               : "float16 overflows at 65,504, and rounds small values to 0. Use bfloat16, or run this part in "
                 "float32.";
  }
  if (origin.stage == "update") return "Check the optimizer's learning rate and eps.";
  return "Keep this operator's input inside its domain: add a small epsilon under a root or a logarithm or to a "
         "divisor, "
         "clamp it, or mend the data that reach it.";
}

}  // namespace

std::string calm_the_updates(const RuleInput& input) {
  std::string clipping =
      input.framework == Framework::accelerate ? "accelerator.clip_grad_norm_" : "torch.nn.utils.clip_grad_norm_";
  if (const auto option = input.option(TrainingOption::gradient_clipping)) clipping = option->phrase("1.0");
  return fmt::format("Lower the learning rate, or clip gradients with {}.", clipping);
}

std::string offer_nan_search(int64_t step) {
  constexpr int64_t kMargin = 10;
  return fmt::format("To name the operator, the layer and the line, run again with `torchpulse run --find-nan {}`.",
                     std::max<int64_t>(step - kMargin, 0));
}

std::string layer_words(const NoteText& name, const NoteText& class_name) {
  if (name.value_or("").empty()) return class_name.value_or("the model");
  const bool is_index = name->find_first_not_of("0123456789") == std::string::npos;
  return fmt::format("layer {} ({})", is_index ? "[" + *name + "]" : *name, class_name.value_or("unknown class"));
}

void add_nan_origin(const RuleInput& input, const NanOriginNote& origin, Finding& finding) {
  const std::string op = origin.op.value_or("an operator");
  const std::string_view value = origin.nan.is_true() ? "NaN" : "an infinity";
  const std::string place = origin.layer_class ? " in " + layer_words(origin.layer, origin.layer_class) : "";
  const std::string step = format_count(std::max<int64_t>(origin.step - origin.steps_ago.value_or(0), 0));
  if (!finding.evidence.empty()) finding.evidence += ' ';
  if (origin.stage == "data") {
    finding.evidence +=
        fmt::format("It began in step {}: a tensor already held {} when {}{} was given it.", step, value, op, place);
  } else {
    const std::string_view part = origin.stage == "backward" ? "the gradient of "
                                  : origin.stage == "update" ? "the optimizer's "
                                                             : "";
    finding.evidence += fmt::format("It began in step {}, when {}{}{} gave {} in {}.", step, part, op, place, value,
                                    origin.dtype.value_or("its result"));
  }
  if (origin.location) finding.location = origin.location;
  finding.advice = origin_advice(input, origin);
}

}  // namespace torchpulse::rules
