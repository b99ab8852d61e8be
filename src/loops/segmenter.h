// Decides what a step is: events in, segments out. It reads no clock and calls nothing, so the probe and the recorder,
// which each have one, come to the same result. docs/dev/steps.md describes it.
#pragma once

#include <utility>

#include "loops/new_loop.h"
#include "loops/read_ranking.h"
#include "loops/weaker_marks.h"

namespace torchpulse::loops {

// From `position`, the number of an event, until the next boundary, steps follow `rule`.
struct Boundary {
  uint64_t position = 0;
  StepRule rule;
};

// Better evidence can come late: micro-batches look like steps until the first optimizer does its own. So the latest
// boundaries can be revised, and take_revision() says from where.
class Segmenter {
 public:
  static constexpr size_t kMaxSegments = 4096;

  Segmenter() : Segmenter(nullptr) {}
  // `names_loss` says whether a line's source names a loss.
  explicit Segmenter(ReadRanking::NamesLoss names_loss) : reads_(std::move(names_loss)) {}

  // True if the event is a mark that begins a step, as far as is known by now.
  bool feed(const wire::Event& event);
  // No more events will come.
  void finish();

  size_t size() const { return segments_.size(); }
  const Boundary& operator[](size_t index) const { return segments_[index].boundary; }
  // Of the present segment.
  StepSource source() const { return segments_.empty() ? StepSource::none : rule().source; }
  // Changes whenever the present steps follow another rule than before.
  uint64_t generation() const { return generation_; }
  // The position of the earliest boundary that has come, gone or changed since the last call.
  std::optional<uint64_t> take_revision() { return std::exchange(revision_, std::nullopt); }
  // There are too many segments, and the last one holds all further loops of its source.
  bool is_full() const { return segments_.size() >= kMaxSegments; }

 private:
  struct Segment {
    Boundary boundary;
    uint64_t first_mark = 0;
    uint64_t own_marks = 0;
    uint64_t absence = 0;        // own marks since the anchor came round
    uint64_t longest_round = 0;  // the longest absence that has ended
    uint64_t tail = 0;           // the first of the weaker marks that may yet make a segment
  };
  // A segment has begun on better evidence, and where it began is a guess until its second step.
  struct Guess {
    uint64_t first_own_mark = 0;
    size_t kept = 0;              // the segments that the guess cannot change
    std::vector<Segment> weaker;  // the rest, as they were before it
  };

  const StepRule& rule() const { return segments_.back().boundary.rule; }
  bool take_read(const Mark& read);
  void take(uint64_t number);
  void take_all(MarkRange range);
  void take_own(uint64_t number);
  void take_weaker(uint64_t number);

  void promote(uint64_t number);
  void settle_guess(uint64_t second_own_mark);
  void open_after_weaker(Segment segment, uint64_t first_own_mark, std::optional<MarkRange> second_step);
  bool move_on(uint64_t end, Absence absence);
  StepRule rule_of(const NewLoop& loop) const;
  void refine(uint64_t end);
  void change_rule(StepRule rule, uint64_t end);
  void close(uint64_t end);
  void split_off(MarkRange tail);

  void open(Segment segment, uint64_t first_mark);
  void push(Segment segment);
  Segment pop();

  MarkReader reader_;
  MarkLog log_;
  ReadRanking reads_;
  WeakerMarkCounts weaker_counts_;
  std::vector<Segment> segments_;
  std::optional<Guess> guess_;
  std::optional<uint64_t> revision_;
  uint64_t generation_ = 0;
  bool searches_ = true;  // for a new loop or a better rule, as own marks come
};

}  // namespace torchpulse::loops
