#include <fmt/format.h>

#include <algorithm>

#include "analysis/learning_looks.h"
#include "analysis/loss_trend.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

using Cause = StandstillCause;

bool is_half_precision(const NoteText& dtype) { return dtype == "float16" || dtype == "bfloat16"; }

std::string tensors_words(NoteCount count) { return counted(static_cast<double>(count.value_or(0)), "tensor"); }

const ModelLookNote* model_with_strays(const LearningLook& look) {
  const auto has_fewer = [](const ModelLookNote& a, const ModelLookNote& b) { return a.strays < b.strays; };
  const auto most = std::max_element(look.models.begin(), look.models.end(), has_fewer);
  return most != look.models.end() && most->strays > 0 ? &*most : nullptr;
}

std::string strays_words(const ModelLookNote& model) {
  return fmt::format("{} of {}, such as {}, got gradients that no optimizer applies.", tensors_words(model.strays),
                     model.class_name.value_or("the model"), model.stray.value_or("its first"));
}

std::string rounding_advice(const UpdateLookNote& update) {
  if (is_half_precision(update.dtype))
    return "Keep the weights in float32 and use torch.autocast for the speed, or raise the learning rate.";
  return "Raise the learning rate. If the gradient's norm is what is small, look for saturated activations or a loss "
         "that is scaled down.";
}

// Adds why this optimizer changes nothing, the remedy, and the line.
void explain_standstill(const RuleInput& input, Cause cause, const UpdateLookNote& update, const LearningLook& look,
                        Finding& finding) {
  const auto made_at = landmark(input.rank, "optimizer-made", update.id);
  const auto backward = location_of(input.slowest_site(Phase::backward));
  const std::string name = update.class_name.value_or("the optimizer");
  const auto say = [&](const std::optional<Location>& line, const std::string& evidence, std::string advice) {
    finding.location = line ? line : update.location;
    finding.evidence += " " + evidence;
    finding.advice = std::move(advice);
  };
  switch (cause) {
    case Cause::no_step:
      return say(backward, "Gradients are computed, but the optimizer that holds the weights has never stepped.",
                 "Call optimizer.step() after backward().");
    case Cause::no_backward:
      return say({}, name + " steps, but no backward pass runs.", "Call loss.backward() before optimizer.step().");
    case Cause::frozen:
      return say(made_at, fmt::format("None of the {} of {} requires a gradient.", tensors_words(update.tensors), name),
                 "Set requires_grad=True on the layers that are to be trained, and give those to the optimizer.");
    case Cause::other_parameters: {
      const ModelLookNote& model = *model_with_strays(look);
      const auto replaced_at = landmark(input.rank, "model-made", model.id);
      return say(replaced_at ? replaced_at : made_at,
                 fmt::format("{} holds other parameters than the model that is called: {} in it got no gradient. {}{}",
                             name, tensors_words(update.unused), strays_words(model),
                             replaced_at ? " This line seems to replace them after the optimizer was made." : ""),
                 "Make the optimizer from the model's parameters after the model has been built, loaded or changed for "
                 "the last time.");
    }
    case Cause::cleared_early:
      return say({}, "backward() computes gradients, but they are gone when the optimizer steps.",
                 "Call zero_grad() before backward() or after step(), and not between the two.");
    case Cause::no_gradient:
      return say(backward, fmt::format("backward() gives no gradient to any parameter of {}.", name),
                 "Look for what cuts the loss off from those parameters: detach(), .data, .item(), torch.tensor(...), "
                 "argmax, NumPy or torch.no_grad(). Calling requires_grad_() on the loss only hides that.");
    case Cause::skipped_by_scaler:
      return say({}, "The gradients were not finite in any look, so GradScaler skips the updates.",
                 "A smaller scale has not helped, so the NaN probably comes from the model or the loss. Try bfloat16, "
                 "or run with `torchpulse run --find-nan 0` and the scaler disabled to name the operator.");
    case Cause::zero_rate:
      return say(made_at, fmt::format("The learning rate of {} is 0.", name),
                 "Check the rate that the optimizer is given. If a scheduler sets it, check its total number of steps, "
                 "and that scheduler.step() is called as often as that assumes.");
    case Cause::zero_gradient:
      return say(backward, "Every gradient is exactly 0 when the optimizer steps.",
                 "Look for zero_grad() between backward() and step(), for a loss that is constant (a softmax over one "
                 "class, round(), a mask of zeros), and for units that have died or began at 0.");
    case Cause::rounding:
      return say(made_at,
                 fmt::format("With a learning rate of {} and a gradient norm of {}, the updates are lost when they are "
                             "rounded to {}.",
                             format_number(update.last_rate), format_number(update.gradient_norm),
                             update.dtype.value_or("the weights' type")),
                 rounding_advice(update));
    case Cause::unknown:
      return say({}, fmt::format("{} steps and has gradients; the reason was not found.", name),
                 "Compare a weight before and after optimizer.step(), and check that the step is not skipped.");
  }
}

// A warm-up that is stepped once an epoch begins with a whole epoch at a rate of 0, and an accumulation may be long.
bool may_yet_begin(const RuleInput& input, const Standstill& still) {
  constexpr int64_t kLongestAccumulation = 1024;
  if (input.info.status == Status::finished || still.moved_earlier) return false;
  if (still.cause == Cause::no_step) return input.rank.step_count() <= kLongestAccumulation;
  return still.cause == Cause::zero_rate && input.loader && input.loader->passes <= 1;
}

Finding whole_standstill(const RuleInput& input, const Standstill& still) {
  const bool is_certain = !still.moved_earlier && still.cause != Cause::unknown;
  Finding finding{.severity = is_certain ? Severity::critical : Severity::warning, .weight = 0.97};
  if (may_yet_begin(input, still)) finding.severity = Severity::info;
  const std::string steps = fmt::format("from step {} to step {}, the last that was looked at",
                                        format_count(still.first_step), format_count(still.last_step));
  if (still.update.changed.is_true()) {
    finding.evidence = fmt::format("Only weight decay or momentum moved the weights in the looks {}.", steps);
  } else {
    finding.evidence =
        fmt::format("{}o sampled weight changed {}.", still.moved_earlier ? "Learning has stopped: n" : "N", steps);
  }
  const bool has_decayed = still.moved_earlier && (still.cause == Cause::rounding || still.cause == Cause::zero_rate);
  explain_standstill(input, still.cause, still.update, still.latest, finding);
  if (has_decayed) {
    finding.evidence += fmt::format(" The rate has fallen from {}.", format_number(still.peak_rate));
    finding.advice =
        "Check the scheduler's total number of steps, and whether it is stepped for each batch where it "
        "expects one step for each epoch.";
  }
  return finding;
}

// What each look says of one optimizer.
std::vector<UpdateLookNote> history_of(const UpdateLookNote& update, const std::vector<LearningLook>& looks) {
  std::vector<UpdateLookNote> history;
  for (const LearningLook& look : looks) {
    const auto is_same = [&update](const UpdateLookNote& note) { return note.id == update.id; };
    std::copy_if(look.updates.begin(), look.updates.end(), std::back_inserter(history), is_same);
  }
  return history;
}

// Another optimizer learns. A part that is frozen, or held at a rate of 0, is then taken to be meant.
std::optional<Finding> dead_optimizer(const RuleInput& input, const std::vector<UpdateLookNote>& history,
                                      const LearningLook& look) {
  constexpr size_t kLooks = 3;
  const auto stood = [](const UpdateLookNote& note) {
    return note.changed.is_false() && !note.changed_before.is_true();
  };
  if (history.size() < kLooks || !std::all_of(history.begin(), history.end(), stood)) return std::nullopt;
  const UpdateLookNote& update = history.back();
  const Cause cause = cause_of(update, look);
  if (cause != Cause::other_parameters && cause != Cause::no_gradient && cause != Cause::cleared_early)
    return std::nullopt;
  // The weights of a model that is not called may be waiting for a later stage.
  const bool is_dormant = cause == Cause::no_gradient && update.unused > 0;
  Finding finding{.severity = is_dormant ? Severity::info : Severity::warning, .weight = 0.9};
  finding.evidence = fmt::format("Other weights change, but no sampled weight of this {} did up to step {}.",
                                 update.class_name.value_or("optimizer"), format_count(update.step));
  explain_standstill(input, cause, update, look, finding);
  if (cause == Cause::no_gradient) finding.location = update.location;
  return finding;
}

std::optional<Finding> rounded_updates(const RuleInput& input, const std::vector<UpdateLookNote>& history) {
  constexpr double kMostLost = 0.25, kNearlyAllLost = 0.1, kAllButLost = 0.02;
  const UpdateLookNote& update = history.back();
  const double limit = is_half_precision(update.dtype) ? kMostLost : kAllButLost;
  const auto is_lost = [limit](const UpdateLookNote& note) {
    return note.changed_share && *note.changed_share < limit;
  };
  const bool warms_up = history.size() < 2 || update.last_rate > history[history.size() - 2].last_rate ||
                        (update.first_rate && update.last_rate > update.first_rate);
  if (warms_up || !(update.last_rate > 0) || !std::all_of(history.begin(), history.end(), is_lost)) return std::nullopt;
  const bool learns_anyway = loss_has_fallen(input.rank);
  if (learns_anyway && !is_half_precision(update.dtype)) return std::nullopt;
  const auto made_at = landmark(input.rank, "optimizer-made", update.id);
  return Finding{
      .severity = !learns_anyway && *update.changed_share < kNearlyAllLost ? Severity::warning : Severity::info,
      .location = made_at ? made_at : update.location,
      .evidence = fmt::format(
          "Only {} of the sampled weights that have a gradient changed in {}. At a learning rate of "
          "{}, the other updates are probably lost when they are rounded to {}.",
          format_share(update.changed_share), counted(static_cast<double>(update.updates.value_or(0)), "update"),
          format_number(update.last_rate), update.dtype.value_or("the weights' type")),
      .advice = rounding_advice(update),
      .weight = 0.9};
}

// Part of the model has gradients and no optimizer.
std::optional<Finding> left_out_weights(const RuleInput& input, const LearningLook& look) {
  const ModelLookNote* model = model_with_strays(look);
  // Such a model is updated by hand, or from the optimizer's own copies of its weights.
  if (!model || look.updates.empty() || (model->strays == model->trainable && !model->changed.is_false()))
    return std::nullopt;
  for (const UpdateLookNote& update : look.updates) {
    const bool has_replaced_line = landmark(input.rank, "model-made", model->id).has_value();
    if (!(update.unused > 0) || (update.unused != model->strays && !has_replaced_line)) continue;
    Finding finding{.severity = Severity::warning, .evidence = "Part of the model is not trained.", .weight = 0.9};
    explain_standstill(input, Cause::other_parameters, update, look, finding);
    return finding;
  }
  // A model of which nothing is trained may be a fixed critic or teacher.
  if (model->strays == model->trainable && !model->was_training.is_true()) return std::nullopt;
  return Finding{.location = model->location,
                 .evidence = strays_words(*model),
                 .advice =
                     "If they are to be trained, give them to the optimizer. If not, requires_grad_(False) saves "
                     "the work on their gradients.",
                 .weight = 0.1};
}

// A list of one is also the usual way to keep a teacher out of a model's parameters on purpose.
std::optional<Finding> unlisted_layers(const LearningLook& look) {
  for (const ModelLookNote& model : look.models) {
    if (!(model.unlisted > 0)) continue;
    const std::string holder = model.unlisted_in.value_or("?");
    return Finding{.severity = model.unlisted > 1 ? Severity::warning : Severity::info,
                   .location = model.location,
                   .evidence = fmt::format("Part of {} is not trained. Its `{}` is a plain Python collection, so "
                                           "parameters() leaves out the {} with weights in it. They get gradients that "
                                           "no optimizer applies.",
                                           model.class_name.value_or("the model"), holder,
                                           counted(static_cast<double>(model.unlisted.value_or(0)), "item")),
                   .advice = fmt::format("Make `{}` an nn.ModuleList, nn.ModuleDict or nn.ParameterList. If they are "
                                         "meant to stay fixed, call requires_grad_(False) on them.",
                                         holder),
                   .weight = 0.9};
  }
  return std::nullopt;
}

}  // namespace

Findings not_learning(const RuleInput& input) {
  // Its finding says more.
  if (ends_with_bad_loss(input.rank)) return {};
  const std::vector<LearningLook> looks = learning_looks(input.rank);
  if (const auto still = standstill_of(input.rank, looks)) return {whole_standstill(input, *still)};

  const auto has_updates = [](const LearningLook& look) { return !look.updates.empty(); };
  const auto latest = std::find_if(looks.rbegin(), looks.rend(), has_updates);
  if (latest == looks.rend()) return {};
  const bool moved = latest->weights_moved() == true;
  Findings findings;
  for (const UpdateLookNote& update : latest->updates) {
    const std::vector<UpdateLookNote> history = history_of(update, looks);
    if (auto finding = moved ? dead_optimizer(input, history, *latest) : std::nullopt) {
      findings.push_back(std::move(*finding));
    } else if (auto rounded = rounded_updates(input, history)) {
      findings.push_back(std::move(*rounded));
    }
  }
  if (auto finding = moved ? unlisted_layers(*latest) : std::nullopt) findings.push_back(std::move(*finding));
  if (auto finding = moved && findings.empty() ? left_out_weights(input, *latest) : std::nullopt)
    findings.push_back(std::move(*finding));
  return findings;
}

}  // namespace torchpulse::rules
