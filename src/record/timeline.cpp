#include "record/timeline.h"

#include <algorithm>
#include <utility>
#include <bit>

#include "base/clock.h"

namespace torchpulse {
namespace {

using wire::Call;
using wire::Event;
using wire::Type;

// A longer wait was for work that the GPU had been given in between, by plain tensor operations.
constexpr int64_t kLongestEmptyWait = kMillisecond;
constexpr size_t kMaxListed = 4096, kMaxNamedDepth = 64;

Phase phase_of_span(Call call) {
  switch (call) {
    case Call::iter:
    case Call::next:
      return Phase::data;
    case Call::backward:
      return Phase::backward;
    case Call::step:
      return Phase::optimizer;
    case Call::save:
      return Phase::checkpoint;
    case Call::collective:
      return Phase::communication;
    default:
      return Phase::forward;
  }
}

bool gives_gpu_work(Phase phase) {
  return phase == Phase::forward || phase == Phase::backward || phase == Phase::optimizer;
}

void relabel_as_evaluation(Piece& piece) {
  piece.step = {.start_ns = piece.step.start_ns, .phase_ns = piece.step.phase_ns};
  for (const Phase phase : {Phase::data, Phase::transfer, Phase::forward, Phase::sync, Phase::other}) {
    piece.step.phase_ns[Phase::evaluation] += std::exchange(piece.step.phase_ns[phase], 0);
  }
  for (SiteCost& cost : piece.costs) {
    if (cost.key.phase != Phase::checkpoint && cost.key.phase != Phase::communication)
      cost.key.phase = Phase::evaluation;
    cost.idle_ns = 0;
  }
  piece.sampled_sites.clear();
}

}  // namespace

Timeline::Timeline(StepRule rule, StepGrouper::Sink sink, std::function<std::optional<Phase>(uint32_t)> named_phase)
    : rule_(rule), named_phase_(std::move(named_phase)), grouper_(std::move(sink)) {}

void Timeline::feed(const Event& event) {
  if (event.type == Type::wait) return wait(event);
  advance(event.time_ns);
  switch (event.type) {
    case Type::enter:
      return enter(event);
    case Type::leave:
      return leave(event);
    case Type::step:
      return explicit_step(event);
    case Type::phase_enter:
      if (rule_.source == StepSource::explicit_call && !started_) begin_training_work();
      if (named_.size() < kMaxNamedDepth) named_.push_back({event.site, now_, named_phase_(event.site)});
      return;
    case Type::phase_leave:
      return leave_named(event);
    case Type::gpu_stall:
      return note_gpu_stall(event.a);
    case Type::sample:
      if (spans_.empty() && phase_for(Phase::other) == Phase::other && open().sampled_sites.size() < kMaxListed) {
        open().sampled_sites.push_back(event.site);
      }
      return;
    default:
      return;
  }
}

// By torchpulse.phase(), or by a framework's evaluation loop.
std::optional<Phase> Timeline::declared_phase() const {
  for (auto span = named_.rbegin(); span != named_.rend(); ++span) {
    if (span->phase) return span->phase;
  }
  return std::nullopt;
}

Phase Timeline::phase_for(Phase plain) const {
  const Phase phase = declared_phase().value_or(evaluating_ ? Phase::evaluation : plain);
  return phase == Phase::evaluation && (plain == Phase::checkpoint || plain == Phase::communication) ? plain : phase;
}

void Timeline::advance(int64_t time_ns) {
  const int64_t elapsed = time_ns - now_;
  if (elapsed <= 0) return;
  now_ = time_ns;
  const Phase phase = phase_for(spans_.empty() ? Phase::other : spans_.back().phase);
  open().step.phase_ns[phase] += elapsed;
  if (!spans_.empty()) {
    Span& span = spans_.back();
    span.own_ns += elapsed;
    if (span.phase != Phase::other) open().cost({span.enter.site, span.enter.call, phase}).time_ns += elapsed;
  }
  if (phase == Phase::other) add_idle(elapsed);
}

void Timeline::add_idle(int64_t ns) {
  if (!emptied_queue_) return;
  Piece& piece = open();
  if (emptied_queue_->phase == Phase::sync) piece.step.sync_idle_ns += ns;
  if (emptied_queue_->phase == Phase::transfer) piece.step.transfer_idle_ns += ns;
  if (emptied_queue_->site != 0) piece.cost(*emptied_queue_).idle_ns += ns;
}

void Timeline::enter(const Event& event) {
  if (spans_.size() > event.depth) spans_.resize(event.depth);
  const Phase phase = phase_of_span(event.call);
  if (phase == Phase::data) enter_loader(event);
  if (event.call == Call::forward || event.call == Call::backward) enter_closure();
  if (event.call == Call::forward) enter_forward(event);
  if (event.call == Call::backward) enter_backward(event);
  if (event.call == Call::step) {
    begin_training_work();
    closure_ran_ = false;
  }
  if (event.call == Call::save) {
    // A loader that fetches ahead may have left an evaluation's end unseen.
    if (fetching_ && fetched_in_evaluation_) end_fetch(true);
    evaluating_ = false;
  }
  // The queue stays empty through data and checkpoints, but the idle time is then theirs.
  if (emptied_queue_) emptied_queue_ = gives_gpu_work(phase) ? std::nullopt : std::optional(SiteKey{.phase = phase});
  spans_.push_back({event, phase});
  uint32_t& site = spans_.back().enter.site;
  if (event.call == Call::collective && site == 0) site = spans_.front().enter.site;
  ++open().cost({site, event.call, phase_for(phase)}).calls;
}

void Timeline::enter_loader(const Event& event) {
  if (event.call == Call::iter) {
    if (fetching_ && fetched_in_evaluation_) end_fetch(true);
    roles_.note_new_pass();
    batches_.restart(event.a);
    restart_from_ = now_;
  }
  last_loader_ = event.a;
  if (fetching_ || !spans_.empty()) return;
  fetching_ = true;
  fetched_.reset(now_);
  // What follows is labelled plainly, and becomes evaluation if the batch turns out to be for that.
  fetched_in_evaluation_ = std::exchange(evaluating_, false);
}

void Timeline::enter_forward(const Event& event) {
  if (!(event.flags & wire::kModel)) return;
  const bool can_evaluate = rule_.source > StepSource::forward && spans_.empty();
  // A loader that fetches ahead ends before its last batch is used.
  const bool has_batch = fetching_ || (loader_exhausted_ && batches_.has(last_loader_));
  const bool was_evaluating = evaluating_ || (has_batch && fetched_in_evaluation_);
  const bool evaluates = declared_phase() == Phase::evaluation ||
                         roles_.is_evaluation(event, fetching_ ? last_loader_ : 0, was_evaluating);
  if (evaluates && can_evaluate && (rule_.source != StepSource::explicit_call || roles_.has_trained())) {
    if (has_batch) batches_.take(last_loader_, 0);
    return begin_evaluation();
  }
  // The losses of several batches may be summed for one backward pass.
  const bool may_train = roles_.trains(training_loader_) || !roles_.has_trained();
  if (fetching_ && fetched_.fresh_batch && batch_is_fetched_ && input_.gradients && may_train) count_samples();
  begin_training_work();
  if (rule_.source == StepSource::forward) roles_.note_step_work(training_loader_);
  note_input(event);
  // In training a batch counts once it reaches a backward pass: the model is also called to act, sample and measure.
  const bool may_not_train = rule_.source == StepSource::explicit_call && !roles_.has_trained();
  if (rule_.source <= StepSource::forward || may_not_train) count_samples();
  if (piece_.step.shape == 0) piece_.step.shape = static_cast<uint32_t>(static_cast<uint64_t>(event.b) >> 32);
}

// The first module that is called with gradients takes the batch. If no loader says when that comes, it is the latest
// input of that module.
void Timeline::note_input(const Event& forward) {
  const Input input{forward.a, static_cast<uint32_t>(forward.b), (forward.flags & wire::kGradients) != 0};
  const bool again = input.module == input_.module && input.gradients == input_.gradients && !batch_is_fetched_;
  if (input.size > 0 && (input_.size == 0 || input.gradients > input_.gradients || again)) input_ = input;
}

void Timeline::enter_backward(const Event& event) {
  if (event.flags & wire::kBuildsGraph) return;
  if (evaluating_) roles_.note_backward_in_evaluation();
  begin_training_work();
  // Accumulation comes back to one line, or divides its loss. Other passes are over the same batch, as in an attack.
  const bool repeats = event.site == backward_site_ && event.flags & wire::kAccumulates;
  const bool adds = batch_is_fetched_ || repeats || event.flags & wire::kDividedLoss;
  if (!adds && samples_due_ && input_.size > 0) piece_.step.samples = 0;
  backward_site_ = event.site;
  count_samples();
  // A teacher's first call looks like an evaluation. A real one goes on to the end of its loader.
  if (!loader_exhausted_) training_loader_ = last_loader_;
  roles_.note_step_work(training_loader_);
  // An optimizer such as L-BFGS runs its closure many times on one batch.
  const bool in_closure = !spans_.empty() && spans_.front().enter.call == Call::step;
  if (in_closure) spans_.front().phase = Phase::optimizer;
  if (in_closure && std::exchange(closure_ran_, true)) return;
  samples_due_ = !in_closure && (!batch_is_fetched_ || batches_.has(training_loader_));

  const bool from_grad = !(event.flags & wire::kAccumulates);
  LossRecipe& loss = piece_.loss;
  if (event.a <= 0 || (from_grad && !loss.empty() && !piece_.loss_from_grad)) return;
  if (from_grad || piece_.loss_from_grad) loss.parts.clear();
  piece_.loss_from_grad = from_grad;
  if (loss.parts.size() < kMaxListed) loss.parts.push_back(event.a);
  loss.sum = event.flags & wire::kDividedLoss;
}

// Lightning runs all of training_step inside optimizer.step(). Until its backward pass, that is no optimizer's work.
void Timeline::enter_closure() {
  if (spans_.size() != 1 || closure_ran_ || spans_[0].phase != Phase::optimizer) return;
  Span& step = spans_[0];
  step.phase = Phase::other;
  Piece& piece = open();
  SiteCost& cost = piece.cost({step.enter.site, Call::step, Phase::optimizer});
  const int64_t moved = std::min({step.own_ns, cost.time_ns, piece.step.phase_ns[Phase::optimizer]});
  cost.time_ns -= moved;
  piece.step.phase_ns[Phase::optimizer] -= moved;
  piece.step.phase_ns[Phase::other] += moved;
}

void Timeline::count_samples() {
  const uint32_t size = std::exchange(input_, {}).size;
  if (!samples_due_ || (size == 0 && !batch_is_fetched_)) return;
  piece_.step.samples += batch_is_fetched_ ? batches_.take(training_loader_, size) : size;
  samples_due_ = false;
}

void Timeline::leave(const Event& event) {
  if (event.depth >= spans_.size()) return;
  const Span span = spans_[event.depth];
  spans_.resize(event.depth);
  if (span.enter.call != event.call) return;
  const bool failed = event.flags & wire::kFailed;
  if (event.call == Call::next) loader_exhausted_ = failed;
  if (event.call == Call::next && !failed) {
    batches_.add(span.enter.a, static_cast<uint32_t>(event.a), !fetched_.fresh_batch);
    if (restart_from_ >= 0) open().step.restart_ns += std::max<int64_t>(1, now_ - std::exchange(restart_from_, -1));
    fetched_.fresh_batch = true;
  } else if (event.call == Call::next && fetching_ && !fetched_.fresh_batch) {
    end_fetch(fetched_in_evaluation_);
    pass_did_not_train_ = piece_.fresh_batch && roles_.has_trained() && !roles_.trains(span.enter.a);
  }

  const StepSource source = rule_.source;
  if (failed && event.call != Call::next) return;
  if (event.call == Call::step && source == StepSource::optimizer) return note_evidence(span.enter.a);
  if (event.call == Call::backward && source == StepSource::backward && !(span.enter.flags & wire::kBuildsGraph)) {
    return note_evidence(span.enter.site);
  }
  if (event.call == Call::forward && source == StepSource::forward && span.enter.flags & wire::kModel) {
    return note_evidence(span.enter.a);
  }
  note_recurring({span.enter.site, event.call, phase_for(span.phase)});
}

void Timeline::wait(const Event& event) {
  const bool is_step = rule_.source == StepSource::read && event.site == rule_.read_site && wire::is_read(event);
  const bool on_host = event.flags & wire::kOnHost;
  advance(on_host ? event.time_ns
                  : event.time_ns - std::clamp<int64_t>(event.a, 0, std::max<int64_t>(event.time_ns, 0)));
  if (is_step && (!started_ || fetching_)) begin_training_work();
  if (!on_host) {
    const bool upload = event.flags & wire::kUpload, blocks = !(event.flags & wire::kNonBlocking);
    const SiteKey key{event.site, event.call, phase_for(upload || !blocks ? Phase::transfer : Phase::sync)};
    const bool can_be_stall = blocks && (key.phase == Phase::sync || key.phase == Phase::transfer);
    const int64_t whole = std::max<int64_t>(event.time_ns - now_, 0);
    const int64_t length = whole - (can_be_stall ? charge_communication(event, whole) : 0);
    now_ += whole;
    Piece& piece = open();
    piece.step.phase_ns[key.phase] += length;
    piece.step.waits += blocks && key.phase != Phase::evaluation;
    SiteCost& cost = piece.cost(key);
    ++cost.calls;
    cost.time_ns += length;
    if (!(event.flags & wire::kHasValue)) cost.bytes += std::clamp<int64_t>(event.b, 0, int64_t{1} << 40);
    if (blocks) {
      const bool was_empty = emptied_queue_ && (upload || length <= kLongestEmptyWait);
      emptied_queue_ = key;
      if (was_empty) add_idle(length);
    }
    note_recurring(key);
  }
  if (!is_step) return;
  if (event.flags & wire::kHasValue) piece_.loss.value = std::bit_cast<double>(event.b);
  count_samples();
  note_evidence(0);
  close_piece();
}

// Stalls are reported a step late. What the waits since the last report did not use up never held the host.
void Timeline::note_gpu_stall(int64_t ns) {
  constexpr int64_t kLongest = 3600 * kSecond;
  if (std::exchange(waited_since_stall_, false)) gpu_stall_ns_ = 0;
  gpu_stall_ns_ = std::min(gpu_stall_ns_ + std::clamp<int64_t>(ns, 0, kLongest), kLongest);
}

// Returns the part of the wait's `ns` that it has given to communication.
int64_t Timeline::charge_communication(const Event& wait, int64_t ns) {
  const int64_t part = std::min(ns, gpu_stall_ns_);
  if (part == 0) return 0;
  waited_since_stall_ = true;
  gpu_stall_ns_ -= part;
  open().step.phase_ns[Phase::communication] += part;
  SiteCost& cost = open().cost({wait.site, Call::collective, Phase::communication});
  ++cost.calls;
  cost.time_ns += part;
  return part;
}

void Timeline::explicit_step(const Event& event) {
  if (rule_.source != StepSource::explicit_call) return;
  begin_training_work();
  count_samples();
  if (event.a > 0) piece_.step.samples = static_cast<uint32_t>(event.a);
  if (event.b > 0) piece_.loss = {.parts = {event.b}};
  note_evidence(0);
  close_piece();
}

void Timeline::leave_named(const Event& event) {
  const auto span = std::find_if(named_.rbegin(), named_.rend(), [&](auto& open) { return open.name == event.site; });
  if (span == named_.rend()) return;
  if (!span->phase && open().named_ns.size() < kMaxListed)
    open().named_ns.emplace_back(span->name, now_ - span->start_ns);
  const Phase phase = span->phase.value_or(Phase::other);
  named_.erase(std::prev(span.base()), named_.end());
  if (phase == Phase::evaluation) {
    if (fetching_) end_fetch(true);
    evaluating_ = false;
  }
  note_recurring({.site = ~event.site, .phase = phase});
}

// Work that belongs to a step: after evidence it opens the next piece, from the fetch of its batch if there was one.
void Timeline::begin_training_work() {
  evaluating_ = false;
  const int64_t start = fetching_ ? fetched_.step.start_ns : now_;
  if (piece_.has_evidence) close_piece();
  if (!std::exchange(started_, true)) piece_.reset(start);
  work_begun_ = true;
  if (!fetching_) return;
  fetching_ = false;
  // A validation pass that keeps gradients and training mode is known only once the loop has gone on without a
  // backward.
  if (fetched_.fresh_batch && std::exchange(pass_did_not_train_, false) && piece_.step.phase_ns[Phase::backward] == 0)
    relabel_as_evaluation(piece_);
  piece_.absorb(fetched_);
  if (!fetched_.fresh_batch) return;
  input_ = {};
  training_loader_ = last_loader_;
  piece_.fresh_batch = samples_due_ = batch_is_fetched_ = true;
}

void Timeline::begin_evaluation() {
  if (fetching_) end_fetch(true);
  evaluating_ = true;
}

// The fetch led to no training, so its time stays with the piece before it.
void Timeline::end_fetch(bool as_evaluation) {
  fetching_ = false;
  fetched_.step.restart_ns = 0;
  if (as_evaluation) relabel_as_evaluation(fetched_);
  piece_.absorb(fetched_);
}

void Timeline::close_piece() {
  const int64_t end = piece_.step.end_ns();
  grouper_.add(piece_);
  ++pieces_closed_;
  piece_.reset(end);
  samples_due_ = true;
  batch_is_fetched_ = work_begun_ = pass_did_not_train_ = false;
  input_ = {};
}

void Timeline::note_evidence(int64_t identity) {
  if (!started_ || fetching_) begin_training_work();
  if (piece_.step.samples == 0) count_samples();
  piece_.has_evidence = true;
  piece_.identity = identity;
  piece_.settled = piece_.step;
}

void Timeline::note_recurring(const SiteKey& key) {
  if (!piece_.has_evidence || fetching_ || !spans_.empty()) return;
  if (recurrences_.size() > 16 * kMaxListed) recurrences_.clear();
  Recurrence& seen = recurrences_[key.site];
  if (seen.last_piece != pieces_closed_) {
    seen.earlier_pieces += seen.last_piece >= 0 && seen.earlier_pieces < 2;
    seen.last_piece = pieces_closed_;
  }
  // Something as common as a read needs two earlier steps: a stopwatch's start and end are no habit of the loop.
  const bool is_rare_work = key.phase == Phase::checkpoint || key.phase == Phase::evaluation;
  if (seen.earlier_pieces >= (is_rare_work ? 1 : 2)) piece_.settled = piece_.step;
}

std::vector<Piece> Timeline::remainder() const {
  if (!piece_.has_evidence) return grouper_.remainder(nullptr);
  Piece last = piece_;
  last.step = last.settled;
  last.sampled_sites.clear();
  // What was cut off the step is cut off its lines.
  ByPhase<int64_t> left = last.step.phase_ns;
  for (SiteCost& cost : last.costs) {
    if (cost.time_ns > left[cost.key.phase]) cost = {};
    left[cost.key.phase] -= cost.time_ns;
  }
  return grouper_.remainder(&last);
}

int64_t Timeline::current_step() const {
  const bool next_has_begun = fetching_ && piece_.has_evidence && fetched_.fresh_batch && roles_.trains(last_loader_);
  // Until work begins after torchpulse.step() or the read, a log or a sample speaks of the step that it ended.
  const bool just_ended = pieces_closed_ > 0 && !work_begun_ && !fetching_;
  return std::max<int64_t>(0, grouper_.step_of(piece_) + next_has_begun - just_ended);
}

}  // namespace torchpulse
