#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/rules/not_finite_words.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

void explain_output(const RuleInput& input, const BadOutputNote& note, int64_t first_step, Finding& finding) {
  if (note.input_finite.is_false()) {
    finding.evidence += " The model's input was not finite either.";
    finding.advice = "Clean or drop the samples that hold such values, where they are made or loaded.";
    return;
  }
  if (note.weight) {
    finding.evidence += fmt::format(" The model's {} is not finite.", *note.weight);
    finding.advice = "Load a checkpoint from before that happened, and check that the weights fit their data type.";
    return;
  }
  if (note.layer)
    finding.evidence += fmt::format(" The first such output comes from {}.", layer_words(note.layer, note.layer_class));
  if (note.dtype == "float16" || (input.model && input.model->autocast == "float16"))
    finding.advice = "float16 overflows at 65,504, which is the likely cause: use bfloat16 or float32. ";
  finding.advice += offer_nan_search(first_step);
}

}  // namespace

Findings output_not_finite(const RuleInput& input) {
  const auto has_bad_loss = [](const Step& step) { return step.has_loss && !std::isfinite(step.loss); };
  if (std::any_of(input.rank.steps.begin(), input.rank.steps.end(), has_bad_loss)) return {};
  Finding finding{.severity = Severity::critical, .weight = 0.98};
  if (const auto origin = last_note<NanOriginNote>(input.rank)) {
    finding.evidence = "An output or a weight of the model is not finite.";
    add_nan_origin(input, *origin, finding);
    return {finding};
  }
  const auto notes = notes_of<BadOutputNote>(input.rank);
  if (notes.empty()) return {};
  const BadOutputNote& note = notes.back();
  finding.location = note.location;
  finding.evidence = fmt::format(
      "The output of {} held {} in {} of the {} checked last, first at step {}.", note.class_name.value_or("the model"),
      note.nan.is_true() ? "NaN" : "+inf", note.bad_calls.value_or(1),
      counted(static_cast<double>(note.calls.value_or(1)), "call"), format_count(notes.front().step));
  explain_output(input, note, notes.front().step, finding);
  if (note.bad_calls < note.calls) finding.severity = Severity::warning;
  const auto has_loss = [](const Step& step) { return step.has_loss; };
  if (note.gradients.is_true() && std::any_of(input.rank.steps.begin(), input.rank.steps.end(), has_loss)) {
    finding.severity = Severity::info;
    finding.evidence += " The loss is finite, so these values are probably masked.";
  }
  return {finding};
}

}  // namespace torchpulse::rules
