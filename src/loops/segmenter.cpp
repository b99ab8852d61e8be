#include "loops/segmenter.h"

#include <bit>

#include "loops/refine.h"

namespace torchpulse::loops {

bool Segmenter::feed(const wire::Event& event) {
  const std::optional<Mark> mark = reader_.read(event);
  if (!mark) return false;
  if (mark->source == StepSource::read) return source() <= StepSource::read && take_read(*mark);
  const uint64_t generation = generation_;
  log_.add(*mark);
  take(log_.end() - 1);
  return rule().counts(*mark) && (rule().begins_step(*mark) || generation != generation_);
}

void Segmenter::finish() {
  guess_.reset();
  if (source() > StepSource::read) close(log_.end());
}

// Reads are so common that a loop of them stays a segment only if it reads a loss.
bool Segmenter::take_read(const Mark& read) {
  if (!segments_.empty() && rule().counts(read)) {
    reads_.add(read);
    return true;
  }
  const ReadRanking::Line before = reads_.chosen();
  if (!reads_.add(read)) return false;
  const bool follows = before.names_loss && before.last_position < reads_.chosen().first_position && !is_full();
  uint64_t position = 0;
  if (!segments_.empty()) position = follows ? before.last_position + 1 : pop().boundary.position;
  push({.boundary = {position, {.source = StepSource::read, .anchors = {read.actor}}}});
  ++generation_;
  return true;
}

void Segmenter::take(uint64_t number) {
  const StepSource its_source = log_[number].source;
  if (its_source > source()) promote(number);
  its_source == source() ? take_own(number) : take_weaker(number);
}

void Segmenter::take_all(MarkRange range) {
  range = log_.kept(range);
  for (uint64_t number = range.first; number < range.end; ++number) take(number);
}

void Segmenter::take_own(uint64_t number) {
  const Mark& mark = log_[number];
  if (guess_ && number > guess_->first_own_mark && rule().begins_step(mark)) settle_guess(number);
  weaker_counts_.end_round();
  Segment& segment = segments_.back();
  segment.tail = number + 1;
  ++segment.own_marks;
  if (segment.own_marks == 1 || rule().comes_round(mark)) {
    segment.longest_round = std::max(segment.longest_round, segment.absence);
    segment.absence = 0;
  } else {
    ++segment.absence;
  }

  if (!searches_) return;
  const uint64_t overdue = segment.absence - std::min(segment.absence, segment.longest_round);
  const bool may_refine = segment.own_marks <= kMarksToRefine && std::has_single_bit(segment.own_marks);
  if (overdue >= kLongestStep) {
    while (move_on(number + 1, Absence::too_long)) continue;
    segments_.back().absence = 0;
  } else if (overdue > 0 && overdue % kRepeatsOfALoop == 0 && move_on(number + 1, Absence::may_end)) {
    return;
  } else if (may_refine) {
    refine(number + 1);
  }
}

// Weaker marks that follow a loop are judged when it ends, or just before they could no longer be revised.
void Segmenter::take_weaker(uint64_t number) {
  constexpr uint64_t kLatest = kRevisableEvents / 8 * 7;
  weaker_counts_.add(log_[number]);
  Segment& segment = segments_.back();
  if (segment.own_marks == 0 || segment.tail > number) return;
  const MarkRange tail = log_.kept({segment.tail, number + 1});
  if (log_[number].position - std::min(log_[number].position, log_[tail.first].position) < kLatest) return;
  segment.tail = tail.end;
  const auto first = weaker_counts_.first_unusual(log_, tail);
  if (!first) return;
  // If this is a long evaluation after an epoch, the next ones must not cut the training again.
  weaker_counts_.accept(log_, tail);
  split_off({*first, tail.end});
}

void Segmenter::promote(uint64_t number) {
  const Mark& mark = log_[number];
  Guess guess{.first_own_mark = number, .kept = segments_.size()};
  while (guess.kept > 0 && segments_[guess.kept - 1].boundary.rule.source < mark.source) --guess.kept;
  guess.weaker.assign(segments_.begin() + static_cast<ptrdiff_t>(guess.kept), segments_.end());
  open_after_weaker({.boundary = {.rule = {.source = mark.source, .anchors = {mark.actor}}}}, number, std::nullopt);
  guess_ = std::move(guess);
  ++generation_;
}

void Segmenter::settle_guess(uint64_t second_own_mark) {
  const Guess guess = *std::exchange(guess_, std::nullopt);
  if (guess.weaker.empty() || reader_.position() - segments_.back().boundary.position > kRevisableEvents / 2) return;
  const uint64_t generation = generation_;
  const Segment segment = pop();
  while (segments_.size() > guess.kept) pop();
  for (const Segment& weaker : guess.weaker) push(weaker);
  open_after_weaker(segment, guess.first_own_mark, MarkRange{guess.first_own_mark + 1, second_own_mark});
  generation_ = generation;
}

// The weaker segments at the end give up the marks that belong to the first step of the new one.
void Segmenter::open_after_weaker(Segment segment, uint64_t first_own_mark, std::optional<MarkRange> second_step) {
  const auto is_weaker = [&segment](const Segment& other) {
    return other.boundary.rule.source < segment.boundary.rule.source;
  };
  MarkRange lead_in{first_own_mark, first_own_mark};
  for (auto other = segments_.rbegin(); other != segments_.rend() && is_weaker(*other); ++other) {
    lead_in.first = other->first_mark;
  }
  const uint64_t start = first_step_start(log_, lead_in, second_step);
  while (source() > StepSource::read && is_weaker(segments_.back()) && segments_.back().first_mark >= start) pop();
  if (source() == StepSource::read && !reads_.chosen().names_loss) pop();
  if (source() > StepSource::read && is_weaker(segments_.back())) close(start);
  open(std::move(segment), start);
}

bool Segmenter::move_on(uint64_t end, Absence absence) {
  const Segment old = segments_.back();
  const StepSource own = source();
  const auto loop = find_new_loop(log_, {old.first_mark, end}, rule(), old.longest_round, absence);
  if (!loop) return false;
  if (loop->replaces || is_full()) {
    change_rule(rule_of(*loop), end);
    return true;
  }
  const StepRule next_rule = rule_of(*loop);
  const auto last_own = log_.last_of(own, {old.first_mark, loop->first_mark}, 1);
  const uint64_t tail = last_own.empty() ? loop->first_mark : last_own.front() + 1;
  const auto begins_step = [&next_rule](const Mark& mark) {
    return next_rule.counts(mark) && next_rule.begins_step(mark);
  };
  uint64_t second_own = loop->first_mark + 1;
  while (second_own < end && !begins_step(log_[second_own])) ++second_own;
  const uint64_t start = first_step_start(log_, {tail, loop->first_mark}, MarkRange{loop->first_mark + 1, second_own});
  // What the old loop's own models do before the next loop is their evaluation, and stays with them.
  if (const auto stranger = first_stranger(log_, {old.first_mark, tail}, {tail, start})) {
    split_off({*stranger, start});
    close(start);
  }
  open({.boundary = {.rule = next_rule}}, start);
  ++generation_;
  // A caller that waits no longer for the anchor searches again itself, so the marks need not be searched as they come.
  const bool searched = std::exchange(searches_, absence == Absence::may_end);
  take_all({start, end});
  searches_ = searched;
  return true;
}

// Two training loops that take turns are one segment from their second turn on.
StepRule Segmenter::rule_of(const NewLoop& loop) const {
  constexpr size_t kMaxAnchors = 8;
  StepRule next{.source = source()};
  if (!loop.anchor || segments_.size() + 1 >= kMaxSegments) return next;
  next.anchors = {*loop.anchor};
  if (loop.replaces || source() < StepSource::backward) return next;
  std::vector<Actor> in_turn;
  for (auto other = segments_.rbegin(); other != segments_.rend() && in_turn.size() < kMaxAnchors; ++other) {
    const StepRule& earlier = other->boundary.rule;
    if (earlier.source != next.source || earlier.by_batch || earlier.anchors.empty()) break;
    in_turn.insert(in_turn.end(), earlier.anchors.begin(), earlier.anchors.end());
    if (std::find(in_turn.begin(), in_turn.end(), *loop.anchor) == in_turn.end()) continue;
    next.anchors = in_turn;
    break;
  }
  return next;
}

void Segmenter::refine(uint64_t end) {
  if (auto better = refine_rule(log_, {segments_.back().first_mark, end}, rule())) change_rule(std::move(*better), end);
}

// The new rule holds from the segment's start.
void Segmenter::change_rule(StepRule rule, uint64_t end) {
  Segment segment = pop();
  segment.boundary.rule = std::move(rule);
  segment.absence = 0;
  segment.longest_round = 0;
  for (const uint64_t number : log_.last_of(segment.boundary.rule.source, {segment.first_mark, end}, kMarksToRefine)) {
    const bool comes_round = segment.boundary.rule.comes_round(log_[number]);
    if (comes_round) segment.longest_round = std::max(segment.longest_round, segment.absence);
    segment.absence = comes_round ? 0 : segment.absence + 1;
  }
  push(std::move(segment));
  ++generation_;
}

// The present segment's marks end ahead of `end`. Its last ones may turn out to be further segments.
void Segmenter::close(uint64_t end) {
  refine(end);
  while (move_on(end, Absence::final)) refine(end);
  const auto last_own = log_.last_of(source(), {segments_.back().first_mark, end}, 1);
  const MarkRange tail{last_own.empty() ? std::min(segments_.back().tail, end) : last_own.front() + 1, end};
  const uint64_t unusual = weaker_counts_.first_unusual(log_, tail).value_or(end);
  const uint64_t stranger = first_stranger(log_, {segments_.back().first_mark, tail.first}, tail).value_or(end);
  if (std::min(unusual, stranger) == end || is_full()) return;
  split_off({std::min(unusual, stranger), end});
  close(end);
}

void Segmenter::split_off(MarkRange tail) {
  const Mark& first = log_[tail.first];
  open({.boundary = {.rule = {.source = first.source, .anchors = {first.actor}}}}, tail.first);
  ++generation_;
  take_all(tail);
}

void Segmenter::open(Segment segment, uint64_t first_mark) {
  guess_.reset();
  segment.first_mark = first_mark;
  segment.boundary.position = log_[first_mark].position;
  if (!segments_.empty())
    segment.boundary.position = std::max(segment.boundary.position, segments_.back().boundary.position);
  push(std::move(segment));
}

void Segmenter::push(Segment segment) {
  revision_ = std::min(revision_.value_or(segment.boundary.position), segment.boundary.position);
  segments_.push_back(std::move(segment));
}

Segmenter::Segment Segmenter::pop() {
  Segment segment = std::move(segments_.back());
  segments_.pop_back();
  revision_ = std::min(revision_.value_or(segment.boundary.position), segment.boundary.position);
  return segment;
}

}  // namespace torchpulse::loops
