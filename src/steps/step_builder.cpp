#include "steps/step_builder.h"

#include <algorithm>
#include <utility>

namespace torchpulse::steps {

StepBuilder::StepBuilder(StepJoiner::Sink sink, NamedPhase named_phase)
    : named_phase_(std::move(named_phase)), joiner_(std::move(sink)) {}

void StepBuilder::end_segment() {
  if (part_.has_mark) {
    part_ = part_.as_last();
    close_part();
  }
  joiner_.flush();
  rule_ = {};
}

void StepBuilder::begin_segment(const loops::StepRule& rule) {
  rule_ = rule;
  passes_ = {};
  samples_ = {};
  stage_ = Stage::before_first_step;
  part_.reset(clock_.now());
  open_mark_.reset();
  pass_start_ns_.reset();
  pass_ended_untrained_ = false;
}

void StepBuilder::feed(const wire::Event& event) {
  const std::optional<loops::Mark> mark = marks_.read(event);
  const bool is_mark = mark && rule_.counts(*mark);
  switch (event.type) {
    case wire::Type::enter:
      advance(event.time_ns);
      if (open_mark_ && event.depth <= open_mark_->depth) open_mark_.reset();
      if (is_mark) open_mark_ = {event.depth, rule_.begins_step(*mark)};
      return enter(event);
    case wire::Type::leave:
      advance(event.time_ns);
      return leave(wire::Leave::from(event));
    case wire::Type::wait:
      return wait(wire::Wait::from(event), event.time_ns, is_mark);
    case wire::Type::step:
      advance(event.time_ns);
      if (is_mark) explicit_step(wire::ExplicitStep::from(event));
      return;
    case wire::Type::phase_enter:
      advance(event.time_ns);
      if (rule_.source == StepSource::explicit_call && stage_ == Stage::before_first_step) begin_step_work();
      return clock_.enter_named(event.site, named_phase_(event.site));
    case wire::Type::phase_leave:
      advance(event.time_ns);
      return leave_named(event.site);
    case wire::Type::gpu_stall:
      return queue_.note_stall(wire::GpuStall::from(event));
    case wire::Type::sample:
      return add_sample(wire::Sample::from(event));
    default:
      return;
  }
}

void StepBuilder::advance(int64_t time_ns) {
  const int64_t unexplained_ns = clock_.advance(time_ns, passes_.evaluating(), open());
  queue_.add_idle(unexplained_ns, open());
}

void StepBuilder::enter(const wire::Event& event) {
  clock_.unwind(event.depth);
  switch (event.call) {
    case wire::Call::iter:
    case wire::Call::next:
      enter_loader(wire::Fetch::from(event));
      break;
    case wire::Call::forward:
      clock_.begin_closure(open());
      enter_forward(wire::Forward::from(event));
      break;
    case wire::Call::backward:
      clock_.begin_closure(open());
      enter_backward(wire::Backward::from(event));
      break;
    case wire::Call::step:
      begin_step_work();
      break;
    case wire::Call::save:
      end_fetch_of_evaluation();
      if (passes_.evaluating()) passes_.begin_stepping();
      break;
    default:
      break;
  }
  queue_.note_span(SpanClock::phase_of(event.call));
  clock_.enter(event, passes_.evaluating(), open());
}

void StepBuilder::enter_loader(const wire::Fetch& fetch) {
  after_backward_ = false;
  if (fetch.begins_pass) {
    end_fetch_of_evaluation();
    samples_.waiting().restart(fetch.loader);
    pass_start_ns_ = clock_.now();
  }
  passes_.note_loader_call(fetch);
  if (passes_.fetching() || !clock_.between_spans()) return;
  passes_.begin_fetch();
  fetched_.reset(clock_.now());
}

void StepBuilder::enter_forward(const wire::Forward& forward) {
  after_backward_ = false;
  if (!forward.is_model) return;
  const StepSource source = rule_.source;
  // The script marks its own steps, and may do no more in them than call a model.
  const bool may_be_inference = source == StepSource::explicit_call && !passes_.has_trained();
  const bool is_all_of_step = source <= StepSource::forward || may_be_inference;
  // A loader that fetches ahead ends before its last batch is used.
  const bool has_batch =
      passes_.fetching() || (passes_.loader_exhausted() && samples_.waiting().has(passes_.last_loader()));
  const bool evaluates = clock_.declared_phase() == Phase::evaluation || passes_.is_evaluation(forward, has_batch);
  if (evaluates && !is_all_of_step && clock_.between_spans()) {
    if (has_batch) samples_.waiting().take(passes_.last_loader(), 0);
    if (passes_.fetching()) end_fetch(true);
    return passes_.begin_evaluation();
  }

  // The losses of several batches may be summed for one backward pass.
  const bool may_train = passes_.trains(passes_.training_loader()) || !passes_.has_trained();
  if (passes_.fetching() && fetched_.fresh_batch && samples_.has_fetched_input() && may_train) count_samples();
  begin_step_work();
  if (source == StepSource::forward) passes_.note_step_work();
  samples_.note_input(forward);
  if (is_all_of_step) count_samples();
  if (part_.step.shape == 0) part_.step.shape = forward.shape;
  if (forward.gradients || is_all_of_step) part_.add_module(forward.module);
}

void StepBuilder::enter_backward(const wire::Backward& backward) {
  if (backward.builds_graph) return;
  after_backward_ = true;
  passes_.note_backward();
  begin_step_work();
  samples_.begin_backward(backward, part_.step);
  count_samples();
  // A backward pass before the loader's end shows that its batch trains, even if a call without gradients had it first.
  if (!passes_.loader_exhausted()) passes_.note_batch_of_step();
  passes_.note_step_work();
  const bool in_closure = clock_.inside_update();
  if (in_closure && !clock_.note_backward_in_closure()) return;
  samples_.end_backward(passes_.training_loader(), in_closure);
  part_.loss.add(backward);
}

void StepBuilder::leave(const wire::Leave& leave) {
  const std::optional<SpanClock::Span> span = clock_.leave(leave);
  if (!span) return;
  if (leave.call == wire::Call::next) {
    leave_next(leave, wire::Fetch::from(span->enter));
  } else if (leave.failed) {
    return;
  }
  if (open_mark_ && open_mark_->depth == leave.depth) return note_mark(std::exchange(open_mark_, {})->begins_step);
  note_call(RegularCalls::Kind::line, span->enter.site, phase_for(span->phase));
}

void StepBuilder::leave_next(const wire::Leave& leave, const wire::Fetch& fetch) {
  passes_.note_loader_end(leave.failed);
  if (!leave.failed) {
    samples_.waiting().add(fetch.loader, leave.batch_size, !fetched_.fresh_batch);
    if (pass_start_ns_) open().step.restart_ns += std::max<int64_t>(1, clock_.now() - *pass_start_ns_);
    pass_start_ns_.reset();
    fetched_.fresh_batch = true;
  } else if (passes_.fetching() && !fetched_.fresh_batch) {
    end_fetch(passes_.fetch_followed_evaluation());
    pass_ended_untrained_ = part_.fresh_batch && passes_.has_trained() && !passes_.trains(fetch.loader);
  }
}

void StepBuilder::wait(const wire::Wait& wait, int64_t end_ns, bool is_mark) {
  const int64_t duration_ns = wait.on_host ? 0 : std::clamp<int64_t>(wait.duration_ns, 0, std::max<int64_t>(end_ns, 0));
  advance(end_ns - duration_ns);
  if (is_mark && (stage_ == Stage::before_first_step || passes_.fetching())) begin_step_work();
  if (!wait.on_host) {
    const SiteKey key{wait.site, wait.call,
                      phase_for(wait.upload || wait.non_blocking ? Phase::transfer : Phase::sync)};
    queue_.add_wait(wait, key, clock_.skip_to(end_ns), open());
    note_call(RegularCalls::Kind::line, key.site, key.phase);
  }
  if (!is_mark) return;
  part_.loss.value = wait.value;
  count_samples();
  note_mark(true);
  close_part();
}

void StepBuilder::explicit_step(const wire::ExplicitStep& step) {
  begin_step_work();
  count_samples();
  if (step.samples > 0) part_.step.samples = static_cast<uint32_t>(step.samples);
  if (step.loss > 0) part_.loss = {.parts = {step.loss}};
  note_mark(true);
  close_part();
}

void StepBuilder::leave_named(uint32_t name) {
  const std::optional<SpanClock::NamedSpan> span = clock_.leave_named(name);
  if (!span) return;
  if (!span->phase && open().named_ns.size() < StepPart::kMaxListed)
    open().named_ns.emplace_back(name, clock_.now() - span->start_ns);
  if (span->phase == Phase::evaluation) {
    if (passes_.fetching()) end_fetch(true);
    passes_.begin_stepping();
  }
  note_call(RegularCalls::Kind::named_phase, name, span->phase.value_or(Phase::other));
}

void StepBuilder::add_sample(wire::Sample sample) {
  if (after_backward_ && clock_.between_spans()) sample.traits |= wire::Sample::kAfterBackward;
  if (open().samples.size() < StepPart::kMaxListed) open().samples.push_back({sample, phase_for(clock_.plain_phase())});
}

// Work that belongs to a step. After a mark it opens the next part, from the fetch of its batch if there was one.
void StepBuilder::begin_step_work() {
  const bool fetched = passes_.fetching();
  passes_.begin_stepping();
  if (part_.has_mark) close_part();
  if (stage_ == Stage::before_first_step) part_.reset(fetched ? fetched_.step.start_ns : clock_.now());
  stage_ = Stage::working;
  if (!fetched) return;
  // A validation pass that keeps gradients and training mode is known only once the loop has gone on without a
  // backward pass.
  if (fetched_.fresh_batch && pass_ended_untrained_ && part_.step.phase_ns[Phase::backward] == 0)
    part_.relabel_as_evaluation();
  part_.absorb(fetched_);
  if (!fetched_.fresh_batch) return;
  pass_ended_untrained_ = false;
  part_.fresh_batch = true;
  passes_.note_batch_of_step();
  samples_.begin_batch();
}

// The fetch led to no step, so its time stays with the part before it.
void StepBuilder::end_fetch(bool as_evaluation) {
  passes_.begin_stepping();
  fetched_.step.restart_ns = 0;
  if (as_evaluation) fetched_.relabel_as_evaluation();
  part_.absorb(fetched_);
}

// With a loader that fetches ahead, an evaluation ends on a fetch that no model call follows.
void StepBuilder::end_fetch_of_evaluation() {
  if (passes_.fetching() && passes_.fetch_followed_evaluation()) end_fetch(true);
}

void StepBuilder::note_mark(bool begins_step) {
  if (stage_ == Stage::before_first_step || passes_.fetching()) begin_step_work();
  if (part_.step.samples == 0) count_samples();
  part_.begins_step = part_.begins_step || begins_step;
  part_.has_mark = true;
  part_.settled = part_.step;
}

void StepBuilder::note_call(RegularCalls::Kind kind, uint32_t number, Phase phase) {
  if (!part_.has_mark || passes_.fetching() || !clock_.between_spans()) return;
  if (regular_calls_.add(kind, number, phase, parts_closed_)) part_.settled = part_.step;
}

void StepBuilder::close_part() {
  const int64_t end_ns = part_.step.end_ns();
  joiner_.add(part_);
  ++parts_closed_;
  part_.reset(end_ns);
  samples_.begin_part();
  stage_ = Stage::after_mark;
  pass_ended_untrained_ = false;
}

std::vector<StepPart> StepBuilder::remainder() const {
  if (!part_.has_mark) return joiner_.remainder(nullptr);
  const StepPart last = part_.as_last();
  return joiner_.remainder(&last);
}

int64_t StepBuilder::current_step() const {
  const bool next_has_begun =
      passes_.fetching() && part_.has_mark && fetched_.fresh_batch && passes_.trains(passes_.last_loader());
  // Until work begins after torchpulse.step() or the read, a log or a sample speaks of the step that it ended.
  const bool just_ended = stage_ == Stage::after_mark && !passes_.fetching();
  return std::max<int64_t>(0, joiner_.step_of(part_) + (next_has_begun ? 1 : 0) - (just_ended ? 1 : 0));
}

}  // namespace torchpulse::steps
