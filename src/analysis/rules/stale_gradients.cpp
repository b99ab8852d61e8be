#include <fmt/format.h>

#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {

Findings stale_gradients(const RuleInput& input) {
  struct Tally {
    double intervals = 0, stale = 0;
    UpdateLookNote latest;  // with stale gradients
  };
  std::map<NoteCount, Tally> optimizers;
  for (const UpdateLookNote& note : notes_of<UpdateLookNote>(input.rank)) {
    // An optimizer may gather gradients over several of its steps, and change nothing in between.
    if (note.changed.is_false() && !note.scaled.is_true()) continue;
    Tally& tally = optimizers[note.id];
    tally.intervals += static_cast<double>(note.intervals.value_or(0));
    tally.stale += static_cast<double>(note.stale_intervals.value_or(0));
    if (note.stale_intervals > 0) tally.latest = note;
  }
  Findings findings;
  for (const auto& entry : optimizers) {
    const Tally& tally = entry.second;
    if (tally.stale < 2 || 2 * tally.stale <= tally.intervals) continue;
    const UpdateLookNote& note = tally.latest;
    const bool is_partial = note.stale_tensors < note.with_gradient;
    const auto backward = optimizers.size() == 1 ? location_of(input.slowest_site(Phase::backward)) : std::nullopt;
    findings.push_back(
        {.severity = Severity::warning,
         .location = backward ? backward : note.location,
         .evidence = fmt::format(
             "Gradients pile up across steps: in {} of the {} that were checked, backward() added to the gradients "
             "that {} had already applied{}.",
             format_number(tally.stale), counted(tally.intervals, "step"), note.class_name.value_or("the optimizer"),
             is_partial ? fmt::format(", for {} of its {} tensors", note.stale_tensors.value_or(0), *note.with_gradient)
                        : ""),
         .advice = is_partial
                       ? "Call zero_grad() on the optimizer after each step(): a model's zero_grad() clears only "
                         "that model's gradients."
                       : "Call optimizer.zero_grad() after each step(). To accumulate gradients, call step() and "
                         "zero_grad() together, once in every few batches.",
         .weight = 0.96});
  }
  return findings;
}

}  // namespace torchpulse::rules
