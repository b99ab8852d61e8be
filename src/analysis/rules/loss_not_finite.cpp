#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/loss_trend.h"
#include "analysis/rules/not_finite_words.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

std::string general_advice(const RuleInput& input, bool ever_finite) {
  if (!ever_finite) return "Check the inputs and labels for NaN, and the loss for log(0) or a division by 0.";
  return "Check that step's batch for NaN. " + calm_the_updates(input);
}

std::string suspect_advice(const BadLossNote& found) {
  if (!found.suspect) return "Look for a root or a logarithm of 0, a division by 0, or a mean of nothing.";
  return fmt::format("Add a small epsilon to the input of {}, or clamp it.", *found.suspect);
}

void add_suspect(const BadLossNote& found, Finding& finding) {
  finding.advice = suspect_advice(found);
  if (!found.suspect) return;
  finding.evidence += fmt::format(
      " A likely source is the {} in the loss's graph, whose value or gradient is not finite at the edge of its "
      "domain.",
      *found.suspect);
  if (found.location) finding.location = found.location;
}

void blame_batch(const RuleInput& input, const BadLossNote& found, Finding& finding) {
  if (found.variable_is_input.is_true()) {
    finding.evidence +=
        fmt::format(" The input batch of that step, `{}`, already held NaN or infinity.", *found.variable);
  } else {
    finding.evidence +=
        fmt::format(" `{}`, which is probably part of that step's batch, held NaN or infinity.", *found.variable);
  }
  finding.advice = "Clean or drop the samples that hold it. torch.isfinite() on the data finds them.";
  if (const auto loader = location_of(input.loader)) {
    finding.location = loader;
  } else if (const auto model = location_of(input.model)) {
    finding.location = model;
  }
}

// The weights were spoiled before this step, by an update whose loss was still finite.
void blame_update(const BadLossNote& found, int64_t step, Finding& finding) {
  const std::string before = format_count(step - 1);
  const std::string example = found.weight ? fmt::format(", such as {},", *found.weight) : "";
  if (found.dtype == "float16") {
    finding.evidence +=
        fmt::format(" The update of step {} had already made float16 weights{} not finite.", before, example);
    finding.advice =
        "float16 is too narrow for gradients and an optimizer's state: Adam's eps rounds to 0. Keep the "
        "weights in float32, and use torch.autocast with a GradScaler.";
    return;
  }
  finding.evidence += fmt::format(
      " Weights{} were already not finite, so the gradient of step {} probably was NaN or infinite while its loss was "
      "finite.",
      example, before);
  add_suspect(found, finding);
}

// Adds where it began, as far as the evidence goes. False if a search for the operator would add nothing.
bool add_beginning(const RuleInput& input, int64_t step, bool follows_finite, Finding& finding) {
  const auto notes = notes_of<BadLossNote>(input.rank);
  const auto found =
      std::find_if(notes.begin(), notes.end(), [step](const BadLossNote& note) { return note.step == step; });
  // After the step's own update, bad weights are no evidence.
  const bool saw_weights = found != notes.end() && !found->updated.is_true();
  const bool had_bad_weights = saw_weights && found->weights_finite.is_false();
  if (found != notes.end() && found->variable_is_input.is_true() && !had_bad_weights) {
    blame_batch(input, *found, finding);
    return false;
  }
  if (const auto divergence = ends_with_bad_loss(input.rank) ? divergence_of(input.rank) : std::nullopt) {
    finding.evidence += fmt::format(" It had been diverging since step {}, when it was {}.",
                                    format_count(divergence->before.step), format_number(divergence->before.value));
    finding.advice = calm_the_updates(input);
    return false;
  }
  if (found == notes.end()) return true;
  if (had_bad_weights && follows_finite) {
    blame_update(*found, step, finding);
  } else if (had_bad_weights) {
    finding.evidence +=
        fmt::format(" The weights were already not finite{}.", found->weight ? ", such as " + *found->weight : "");
    finding.advice = "Check the checkpoint that was loaded, and how the weights are initialised.";
  } else if (found->variable) {
    blame_batch(input, *found, finding);
  } else if (saw_weights && found->weights_finite.is_true()) {
    finding.evidence += fmt::format(" The weights{} were finite, so it arose in that step's forward pass or loss.",
                                    found->batch_finite.is_true() ? " and the model's inputs" : "");
    add_suspect(*found, finding);
  } else if (found->batch_finite.is_true()) {
    finding.evidence += " The model's inputs in that step were finite.";
    finding.advice = suspect_advice(*found) + " " + calm_the_updates(input);
  }
  return true;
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
  const auto index = [&](const Step* step) { return input.rank.first_step + (step - input.rank.steps.data()); };
  const auto number = [&](const Step* step) { return format_count(index(step)); };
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
  if (const auto origin = last_note<NanOriginNote>(input.rank)) {
    add_nan_origin(input, *origin, finding);
    return {finding};
  }
  finding.advice = general_advice(input, last_good || began_earlier || recovered);
  if (add_beginning(input, index(first_bad), last_good != nullptr, finding)) {
    if (input.model && input.model->autocast == "float16")
      finding.advice += " float16 overflows at 65,504; bfloat16 does not.";
    finding.advice += " " + offer_nan_search(last_good ? index(last_good) : 0);
  }
  return {finding};
}

}  // namespace torchpulse::rules
