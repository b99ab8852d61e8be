#pragma once

#include "loops/step_rule.h"
#include "steps/gpu_queue.h"
#include "steps/pass_classifier.h"
#include "steps/regular_calls.h"
#include "steps/sample_counter.h"
#include "steps/span_clock.h"
#include "steps/step_joiner.h"

namespace torchpulse::steps {

// Gives every nanosecond of a segment to one phase of one step. It is told the rule, and decides nothing about what a
// step is. Events must come in order of time, but any of them may be missing. A copy goes on from the same point.
class StepBuilder {
 public:
  // Says which built-in phase, if any, a name given to torchpulse.phase() is.
  using NamedPhase = std::function<std::optional<Phase>(uint32_t name)>;
  StepBuilder(StepJoiner::Sink sink, NamedPhase named_phase);

  // Every event of the process, in any segment or none.
  void feed(const wire::Event& event);
  // Passes the last steps to the sink. None follow until the next segment begins.
  void end_segment();
  void begin_segment(const loops::StepRule& rule);

  const loops::StepRule& rule() const { return rule_; }
  // The steps that have not reached the sink, as they would be if the segment ended now.
  std::vector<StepPart> remainder() const;
  int64_t current_step() const;
  // The loaders whose batches the segment's steps have had.
  const std::unordered_set<int64_t>& loaders() const { return passes_.training_loaders(); }

 private:
  enum class Stage : uint8_t {
    before_first_step,
    after_mark,  // the last part ended with its mark, and no work for the next has begun
    working,
  };

  StepPart& open() { return passes_.fetching() ? fetched_ : part_; }
  Phase phase_for(Phase plain) const { return clock_.phase_for(plain, passes_.evaluating()); }
  void advance(int64_t time_ns);

  void enter(const wire::Event& event);
  void enter_loader(const wire::Fetch& fetch);
  void enter_forward(const wire::Forward& forward);
  void enter_backward(const wire::Backward& backward);
  void leave(const wire::Leave& leave);
  void leave_next(const wire::Leave& leave, const wire::Fetch& fetch);
  void wait(const wire::Wait& wait, int64_t end_ns, bool is_mark);
  void explicit_step(const wire::ExplicitStep& step);
  void leave_named(uint32_t name);
  void add_sample(wire::Sample sample);

  void begin_step_work();
  void end_fetch(bool as_evaluation);
  void end_fetch_of_evaluation();
  void count_samples() { samples_.count(passes_.training_loader(), part_.step); }
  void note_mark(bool begins_step);
  void note_call(RegularCalls::Kind kind, uint32_t number, Phase phase);
  void close_part();

  NamedPhase named_phase_;
  loops::MarkReader marks_;
  SpanClock clock_;
  GpuQueue queue_;
  RegularCalls regular_calls_;
  StepJoiner joiner_;
  int64_t parts_closed_ = 0;

  // The rest belongs to the segment.
  loops::StepRule rule_;
  PassClassifier passes_;
  SampleCounter samples_;
  Stage stage_ = Stage::before_first_step;
  bool after_backward_ = false;  // no batch has been fetched since, and no module called
  StepPart part_;
  StepPart fetched_;  // the time from a fetch on, while the pass is `fetching`
  struct OpenMark {
    uint8_t depth = 0;
    bool begins_step = false;
  };
  std::optional<OpenMark> open_mark_;     // a span that counts once it has ended well
  std::optional<int64_t> pass_start_ns_;  // of an iter(loader) that has given no batch yet
  bool pass_ended_untrained_ = false;     // a loader that no backward pass has followed ended in this part
};

}  // namespace torchpulse::steps
