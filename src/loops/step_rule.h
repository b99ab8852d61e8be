#pragma once

#include <algorithm>
#include <vector>

#include "loops/marks.h"

namespace torchpulse::loops {

// The definition of a step in one segment. The probe, the recorder and `check` all ask it.
struct StepRule {
  StepSource source = StepSource::none;
  // A step begins when one of them recurs, so all that a GAN's two optimizers do is one step. Without any, each mark
  // begins a step.
  std::vector<Actor> anchors;
  // The anchor recurs only right after this actor: it also acts in the middle of a step, as a shared layer does.
  std::optional<uint32_t> after;
  // Only a fresh batch begins a step: the anchor acts several times on one batch, and so do others.
  bool by_batch = false;

  bool operator==(const StepRule&) const = default;

  // Whether the mark is evidence of this segment's steps.
  bool counts(const Mark& mark) const {
    return mark.source == source && (source != StepSource::read || is_anchor(mark));
  }

  // Of a mark that counts. The loop has come round to where it began.
  bool comes_round(const Mark& mark) const { return is_in_place(mark) && is_anchor(mark); }

  // Of a mark that counts. A line's backward call, like torchpulse.step(), begins a step whichever model it is for.
  bool begins_step(const Mark& mark) const {
    if (mark.fresh_batch || anchors.empty()) return true;
    const auto is_its_actor = [&mark](Actor anchor) { return anchor.id == mark.actor.id; };
    return is_in_place(mark) && std::any_of(anchors.begin(), anchors.end(), is_its_actor);
  }

 private:
  bool is_anchor(const Mark& mark) const {
    return anchors.empty() || std::find(anchors.begin(), anchors.end(), mark.actor) != anchors.end();
  }
  bool is_in_place(const Mark& mark) const {
    return (!after || *after == mark.previous_id) && (!by_batch || mark.fresh_batch);
  }
};

}  // namespace torchpulse::loops
