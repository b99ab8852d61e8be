#include "analysis/learning_looks.h"

#include <algorithm>

#include "analysis/loss_trend.h"

namespace torchpulse {
namespace {

template <typename Kind>
void add_to_looks(const Rank& rank, std::vector<Kind> LearningLook::*member, std::map<int64_t, LearningLook>& looks) {
  for (Kind& note : notes_of<Kind>(rank)) {
    LearningLook& look = looks[note.look.value_or(0)];
    look.last_step = note.step;
    look.first_step = std::max<int64_t>(note.step + 1 - note.steps.value_or(1), 0);
    (look.*member).push_back(std::move(note));
  }
}

bool only_decays(const LearningLook& look) {
  const auto has_none = [](const UpdateLookNote& note) { return note.gradient_norm == 0 || note.with_gradient == 0; };
  const auto decays = [](const UpdateLookNote& note) { return note.gradient_norm == 0 && note.changed.is_true(); };
  return std::all_of(look.updates.begin(), look.updates.end(), has_none) &&
         std::any_of(look.updates.begin(), look.updates.end(), decays);
}

// The steps for which a sound run may show this cause.
int64_t patience_for(StandstillCause cause) {
  switch (cause) {
    case StandstillCause::no_backward:
    case StandstillCause::frozen:
    case StandstillCause::other_parameters:
    case StandstillCause::cleared_early:
    case StandstillCause::no_gradient:
      return 2;
    case StandstillCause::zero_rate:
    case StandstillCause::rounding:
      return 10;
    case StandstillCause::no_step:        // an accumulation
    case StandstillCause::zero_gradient:  // batches without a reward or a label
    case StandstillCause::unknown:
      return 20;
    case StandstillCause::skipped_by_scaler:  // it halves its scale until the gradients fit
      return 40;
  }
  return 0;
}

// A model that has converged stands still too.
bool is_fault_after_learning(const Rank& rank, const Standstill& still) {
  constexpr double kLeastShare = 0.25, kCollapse = 1e-4;
  const auto steps = static_cast<double>(rank.step_count());
  if (steps - static_cast<double>(still.first_step) < kLeastShare * steps) return false;
  if (still.cause == StandstillCause::zero_gradient) return rank.first_step == 0 && !loss_has_fallen(rank);
  if (still.cause == StandstillCause::rounding) return still.update.last_rate < kCollapse * still.peak_rate;
  return still.cause != StandstillCause::unknown && still.cause != StandstillCause::no_step;
}

}  // namespace

std::optional<bool> LearningLook::weights_moved() const {
  if (only_decays(*this)) return false;
  std::optional<bool> moved;
  const auto add = [&moved](const NoteFlag& changed) {
    if (changed.is_true() || changed.is_false()) moved = moved.value_or(false) || changed.is_true();
  };
  for (const UpdateLookNote& note : updates) add(note.changed);
  const auto is_unread = [](const UpdateLookNote& note) { return !note.changed.is_true() && !note.changed.is_false(); };
  for (const ModelLookNote& note : models) add(note.changed);
  return moved == false && std::any_of(updates.begin(), updates.end(), is_unread) ? std::nullopt : moved;
}

bool LearningLook::weights_moved_before() const {
  const auto changed = [](const auto& note) { return note.changed_before.is_true(); };
  return std::any_of(updates.begin(), updates.end(), changed) || std::any_of(models.begin(), models.end(), changed);
}

std::vector<LearningLook> learning_looks(const Rank& rank) {
  std::map<int64_t, LearningLook> numbered;
  add_to_looks(rank, &LearningLook::updates, numbered);
  add_to_looks(rank, &LearningLook::models, numbered);
  std::vector<LearningLook> looks;
  looks.reserve(numbered.size());
  for (auto& entry : numbered) looks.push_back(std::move(entry.second));
  return looks;
}

std::optional<Location> landmark(const Rank& rank, std::string_view what, NoteCount id) {
  std::optional<Location> latest;
  for (const LandmarkNote& note : notes_of<LandmarkNote>(rank)) {
    if (note.what == what && note.id == id) latest = note.location;
  }
  return latest;
}

StandstillCause cause_of(const UpdateLookNote& update, const LearningLook& look) {
  if (update.with_gradient == 0) {
    const auto has_strays = [](const ModelLookNote& model) { return model.strays > 0; };
    if (update.backwards == 0) return StandstillCause::no_backward;
    if (update.reached > 0) return StandstillCause::cleared_early;
    if (update.unused > 0 && std::any_of(look.models.begin(), look.models.end(), has_strays))
      return StandstillCause::other_parameters;
    return update.trainable == 0 ? StandstillCause::frozen : StandstillCause::no_gradient;
  }
  if (update.gradient_finite.is_false())
    return update.scaled.is_true() ? StandstillCause::skipped_by_scaler : StandstillCause::unknown;
  if (update.last_rate == 0) return StandstillCause::zero_rate;
  if (update.gradient_norm == 0) return StandstillCause::zero_gradient;
  return update.changed_share == 0 ? StandstillCause::rounding : StandstillCause::unknown;
}

std::optional<Standstill> standstill_of(const Rank& rank, const std::vector<LearningLook>& looks) {
  Standstill still;
  const LearningLook *first = nullptr, *last = nullptr;
  for (const LearningLook& look : looks) {
    for (const UpdateLookNote& note : look.updates)
      still.peak_rate = std::max(still.peak_rate, note.last_rate.value_or(0));
    const std::optional<bool> moved = look.weights_moved();
    if (!moved) continue;
    if (*moved || look.weights_moved_before()) {
      still.moved_earlier = true;
      first = nullptr;
    }
    last = *moved ? nullptr : &look;
    if (!first) first = last;
  }
  if (!first || !last) return std::nullopt;
  still.first_step = first->first_step;
  still.last_step = last->last_step;
  still.latest = *last;

  const auto is_smaller = [](const UpdateLookNote& a, const UpdateLookNote& b) { return a.trainable < b.trainable; };
  if (last->updates.empty()) {
    // Without an optimizer, gradients may be wanted for their own sake, as in an attribution.
    const auto idle = last_note<IdleOptimizerNote>(rank);
    if (!idle || !idle->idle.is_true()) return std::nullopt;
    still.cause = StandstillCause::no_step;
  } else {
    still.update = *std::max_element(last->updates.begin(), last->updates.end(), is_smaller);
    still.cause = cause_of(still.update, *last);
  }
  const auto warms_up = [&still](const UpdateLookNote& note) {
    return note.id == still.update.id && note.first_rate && still.update.last_rate > note.first_rate;
  };
  if (still.cause == StandstillCause::rounding && std::any_of(first->updates.begin(), first->updates.end(), warms_up))
    return std::nullopt;
  if (still.last_step - still.first_step < patience_for(still.cause)) return std::nullopt;
  if (still.moved_earlier && !is_fault_after_learning(rank, still)) return std::nullopt;
  // Then something learns that was not sampled.
  if (loss_has_fallen(rank, still.first_step)) return std::nullopt;
  return still;
}

}  // namespace torchpulse
