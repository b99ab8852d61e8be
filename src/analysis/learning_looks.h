// The looks at learning of one rank, and what they show of its weights.
#pragma once

#include "store/notes.h"

namespace torchpulse {

struct LearningLook {
  int64_t first_step = 0, last_step = 0;
  std::vector<UpdateLookNote> updates;
  std::vector<ModelLookNote> models;

  // Absent if no weight could be read. Weight decay without a gradient is no learning.
  std::optional<bool> weights_moved() const;
  // Between the look before and this one.
  bool weights_moved_before() const;
};

// Oldest first.
std::vector<LearningLook> learning_looks(const Rank& rank);

std::optional<Location> landmark(const Rank& rank, std::string_view what, NoteCount id);

enum class StandstillCause : uint8_t {
  no_step,
  no_backward,
  frozen,
  other_parameters,
  cleared_early,
  no_gradient,
  skipped_by_scaler,
  zero_rate,
  zero_gradient,
  rounding,
  unknown,
};

// The weights have stood still up to the latest look, for long enough that no sound recipe explains it.
struct Standstill {
  StandstillCause cause = StandstillCause::unknown;
  int64_t first_step = 0, last_step = 0;
  bool moved_earlier = false;
  double peak_rate = 0;  // in any look
  LearningLook latest;
  UpdateLookNote update;  // of the largest optimizer; empty for no_step
};
std::optional<Standstill> standstill_of(const Rank& rank, const std::vector<LearningLook>& looks);

// Why this optimizer changed no weight.
StandstillCause cause_of(const UpdateLookNote& update, const LearningLook& look);

}  // namespace torchpulse
