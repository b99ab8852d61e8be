#include "loops/marks.h"

#include <algorithm>

#include "wire/records.h"

namespace torchpulse::loops {

std::optional<Mark> MarkReader::read(const wire::Event& event) {
  const uint64_t position = position_++;
  switch (event.type) {
    case wire::Type::enter:
      return read_enter(event, position);
    case wire::Type::leave:
      read_leave(event);
      return std::nullopt;
    case wire::Type::phase_enter:
      first_fetch_ = std::min(first_fetch_, position);
      return std::nullopt;
    case wire::Type::step:
      outermost_span_ = position;
      return make_mark(StepSource::explicit_call, {0, for_explicit_step_.take()}, 0, true);
    case wire::Type::wait:
      if (!wire::Wait::from(event).is_read() || event.site == 0) return std::nullopt;
      return Mark{.position = position, .actor = {event.site}, .site = event.site, .source = StepSource::read};
    default:
      return std::nullopt;
  }
}

std::optional<Mark> MarkReader::read_enter(const wire::Event& event, uint64_t position) {
  if (event.depth == 0) outermost_span_ = position;
  if (event.depth <= update_depth_) update_depth_ = kNoUpdate;
  if (update_depth_ != kNoUpdate) return std::nullopt;
  switch (event.call) {
    case wire::Call::iter:
    case wire::Call::next:
      first_fetch_ = std::min(first_fetch_, outermost_span_);
      return std::nullopt;
    case wire::Call::forward: {
      const auto forward = wire::Forward::from(event);
      if (!forward.is_model) return std::nullopt;
      if (forward.gradients) for_backward_.offer(forward.module);
      for_explicit_step_.offer(forward.module);
      return make_mark(StepSource::forward, {forward.module}, forward.site, forward.gradients);
    }
    case wire::Call::backward:
      if (wire::Backward::from(event).builds_graph) return std::nullopt;
      return make_mark(StepSource::backward, {event.site, for_backward_.take()}, event.site, true);
    case wire::Call::step:
      update_depth_ = event.depth;
      return make_mark(StepSource::optimizer, {wire::Update::from(event).optimizer}, event.site, true);
    default:
      return std::nullopt;
  }
}

void MarkReader::read_leave(const wire::Event& event) {
  const auto leave = wire::Leave::from(event);
  if (leave.depth <= update_depth_) update_depth_ = kNoUpdate;
  if (leave.call != wire::Call::next) return;
  if (leave.failed) {
    first_fetch_ = kNowhere;
  } else {
    fresh_for_ = kAllSources;
  }
}

Mark MarkReader::make_mark(StepSource source, Actor actor, uint32_t site, bool gradients) {
  const auto index = static_cast<size_t>(source);
  const Mark mark{.position = std::min(first_fetch_, outermost_span_),
                  .actor = actor,
                  .previous_id = previous_ids_[index],
                  .site = site,
                  .source = source,
                  .gradients = gradients,
                  .fresh_batch = (fresh_for_ >> index & 1) != 0};
  previous_ids_[index] = actor.id;
  fresh_for_ &= ~(1 << index);
  first_fetch_ = kNowhere;
  return mark;
}

}  // namespace torchpulse::loops
