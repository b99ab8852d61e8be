#include <fmt/format.h>

#include <algorithm>

#include "analysis/learning_looks.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

using ModelHistory = std::vector<ModelLookNote>;

// A script that has set single layers to another mode has thought about it.
bool mode_matters(const ModelLookNote& note) {
  return (note.dropouts > 0 || note.norms > 0) && !note.mixed_modes.is_true();
}

std::string mode_effects(const ModelLookNote& note, std::string_view on_dropout, std::string_view on_norms) {
  std::string words = note.dropouts > 0 ? std::string(on_dropout) : "";
  if (note.norms > 0) words += (words.empty() ? "" : " and ") + std::string(on_norms);
  return words;
}

std::optional<Finding> training_in_eval_mode(const RuleInput& input, const ModelHistory& history) {
  const auto is_in_eval_mode = [](const ModelLookNote& note) {
    return note.passes >= 2 && note.eval_passes == note.passes && note.changed.is_true() && mode_matters(note);
  };
  const auto first = std::find_if(history.begin(), history.end(), is_in_eval_mode);
  if (first == history.end()) return std::nullopt;
  const ModelLookNote& note = *first;
  const auto by_library = landmark(input.rank, "library-eval", note.id);
  const auto line = by_library ? by_library : landmark(input.rank, "eval", note.id);
  // A script may choose eval mode for all of its training, to freeze batch norm or to keep a policy repeatable.
  const bool is_fresh = note.fresh_norms.is_true();
  const bool was_left_so = note.was_evaluated.is_true() || by_library;
  const bool is_slip = note.was_training.is_true() || (note.dropouts > 0 && is_fresh) ||
                       (was_left_so && (note.dropouts > 0 || is_fresh));

  Finding finding{
      .severity = is_slip ? Severity::warning : Severity::info, .location = line ? line : note.location, .weight = 0.9};
  const std::string since = "from step " + format_count(std::max<int64_t>(note.step + 1 - note.steps.value_or(1), 0));
  finding.evidence = fmt::format("{} is trained in eval mode {}, so {}.", note.class_name.value_or("The model"),
                                 note.was_training.is_true() ? since : "from the start",
                                 mode_effects(note, "dropout is off", "batch norm does not update its statistics"));
  if (line) finding.evidence += by_library ? " A library called eval() under this line." : " This line called eval().";
  const auto is_back = [](const ModelLookNote& later) { return later.eval_passes < later.passes; };
  if (const auto back = std::find_if(first, history.end(), is_back); back != history.end())
    finding.evidence += fmt::format(" It was in training mode again by step {}.", format_count(back->step));
  finding.advice = note.was_training.is_true() ? "Call model.train() after each evaluation."
                                               : "Unless that is meant, call model.train() before training.";
  return finding;
}

bool has_other_loader(const Rank& rank) {
  const auto loaders = notes_of<LoaderNote>(rank);
  return std::any_of(loaders.begin(), loaders.end(), [](const LoaderNote& note) { return !note.training.is_true(); });
}

// Training mode without gradients is sound for a teacher, a GAN's generator or a policy, which are called in each step,
// and for Monte Carlo dropout. So only a model is judged that is never put in eval mode, and is called now and then.
std::optional<Finding> evaluating_in_training_mode(const RuleInput& input, const ModelHistory& history, size_t models) {
  const auto has_calls = [](const ModelLookNote& note) { return note.training_calls > 0 && mode_matters(note); };
  const auto first = std::find_if(history.begin(), history.end(), has_calls);
  if (first == history.end() || history.back().was_evaluated.is_true()) return std::nullopt;
  const ModelLookNote& note = *first;
  bool is_clear = false;
  if (input.trains()) {
    const auto is_regular = [](const ModelLookNote& look) { return look.training_call_steps > 1; };
    if (!note.was_training.is_true() || std::any_of(history.begin(), history.end(), is_regular)) return std::nullopt;
    const bool is_alone = models == 1 && notes_of<OptimizerNote>(input.rank).size() <= 1;
    if (!is_alone && !has_other_loader(input.rank)) return std::nullopt;
    is_clear = is_alone;
  } else {
    // Without a DataLoader it may be a benchmark, or many draws for one input.
    is_clear = note.dropouts > 0 && input.loader.has_value();
  }
  const auto line = landmark(input.rank, "no-grad-call", note.id);
  return Finding{.severity = is_clear ? Severity::warning : Severity::info,
                 .location = line ? line : note.location,
                 .evidence = fmt::format(
                     "{} is called without gradients in training mode, and was never seen in eval mode. So {}.",
                     note.class_name.value_or("The model"),
                     mode_effects(note, "dropout makes its outputs random",
                                  "batch norm uses and stores the statistics of these batches")),
                 .advice = fmt::format("If this is an evaluation, call model.eval() before it{}.",
                                       input.trains() ? " and model.train() after it" : ""),
                 .weight = 0.5};
}

}  // namespace

Findings wrong_mode(const RuleInput& input) {
  std::map<NoteCount, ModelHistory> models;
  for (ModelLookNote& note : notes_of<ModelLookNote>(input.rank)) models[note.id].push_back(std::move(note));
  Findings findings;
  for (const auto& entry : models) {
    auto finding = training_in_eval_mode(input, entry.second);
    if (!finding) finding = evaluating_in_training_mode(input, entry.second, models.size());
    const auto is_same = [&finding](const Finding& other) {
      return other.location && finding->location && other.location->line == finding->location->line;
    };
    if (finding && std::none_of(findings.begin(), findings.end(), is_same)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace torchpulse::rules
