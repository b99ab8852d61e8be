#include "steps/span_clock.h"

#include <algorithm>
#include <utility>

namespace torchpulse::steps {

namespace {

wire::Call call_of(const wire::Event& enter) {
  return enter.call == wire::Call::forward && wire::Forward::from(enter).is_replay ? wire::Call::replay : enter.call;
}

}  // namespace

Phase SpanClock::phase_of(wire::Call call) {
  switch (call) {
    case wire::Call::iter:
    case wire::Call::next:
      return Phase::data;
    case wire::Call::backward:
      return Phase::backward;
    case wire::Call::step:
      return Phase::optimizer;
    case wire::Call::save:
      return Phase::checkpoint;
    case wire::Call::collective:
      return Phase::communication;
    default:
      return Phase::forward;
  }
}

std::optional<Phase> SpanClock::declared_phase() const {
  for (auto span = named_.rbegin(); span != named_.rend(); ++span) {
    if (span->phase) return span->phase;
  }
  return std::nullopt;
}

Phase SpanClock::phase_for(Phase plain, bool evaluating) const {
  const Phase phase = declared_phase().value_or(evaluating ? Phase::evaluation : plain);
  return phase == Phase::evaluation && (plain == Phase::checkpoint || plain == Phase::communication) ? plain : phase;
}

int64_t SpanClock::advance(int64_t time_ns, bool evaluating, StepPart& part) {
  const int64_t elapsed = skip_to(time_ns);
  if (elapsed == 0) return 0;
  const Phase phase = phase_for(plain_phase(), evaluating);
  part.step.phase_ns[phase] += elapsed;
  if (!spans_.empty()) {
    Span& span = spans_.back();
    span.own_ns += elapsed;
    if (span.phase != Phase::other) part.cost({span.enter.site, call_of(span.enter), phase}).time_ns += elapsed;
  }
  return phase == Phase::other ? elapsed : 0;
}

int64_t SpanClock::skip_to(int64_t time_ns) {
  const int64_t elapsed = std::max<int64_t>(time_ns - now_, 0);
  now_ += elapsed;
  return elapsed;
}

void SpanClock::unwind(size_t depth) {
  if (spans_.size() > depth) spans_.resize(depth);
}

void SpanClock::enter(const wire::Event& event, bool evaluating, StepPart& part) {
  if (event.call == wire::Call::step) closure_ran_ = false;
  Span& span = spans_.emplace_back(Span{event, phase_of(event.call)});
  // A collective on the autograd engine's thread has no line of its own.
  if (event.call == wire::Call::collective && event.site == 0) span.enter.site = spans_.front().enter.site;
  ++part.cost({span.enter.site, call_of(event), phase_for(span.phase, evaluating)}).calls;
}

std::optional<SpanClock::Span> SpanClock::leave(const wire::Leave& leave) {
  if (leave.depth >= spans_.size()) return std::nullopt;
  const Span span = spans_[leave.depth];
  unwind(leave.depth);
  return span.enter.call == leave.call ? std::optional(span) : std::nullopt;
}

void SpanClock::enter_named(uint32_t name, std::optional<Phase> phase) {
  constexpr size_t kMaxNamedDepth = 64;
  if (named_.size() < kMaxNamedDepth) named_.push_back({name, now_, phase});
}

std::optional<SpanClock::NamedSpan> SpanClock::leave_named(uint32_t name) {
  const auto found = std::find_if(named_.rbegin(), named_.rend(), [name](auto& open) { return open.name == name; });
  if (found == named_.rend()) return std::nullopt;
  const NamedSpan span = *found;
  named_.erase(std::prev(found.base()), named_.end());
  return span;
}

void SpanClock::begin_closure(StepPart& part) {
  if (spans_.size() != 1 || closure_ran_ || spans_[0].phase != Phase::optimizer) return;
  Span& update = spans_[0];
  update.phase = Phase::other;
  SiteCost& cost = part.cost({update.enter.site, wire::Call::step, Phase::optimizer});
  const int64_t moved = std::min({update.own_ns, cost.time_ns, part.step.phase_ns[Phase::optimizer]});
  cost.time_ns -= moved;
  part.step.phase_ns[Phase::optimizer] -= moved;
  part.step.phase_ns[Phase::other] += moved;
}

bool SpanClock::note_backward_in_closure() {
  spans_.front().phase = Phase::optimizer;
  return !std::exchange(closure_ran_, true);
}

}  // namespace torchpulse::steps
