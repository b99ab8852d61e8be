#pragma once

#include "steps/step_part.h"

namespace torchpulse::steps {

// Knows the spans that are open, and so the phase that the training thread's time goes to.
class SpanClock {
 public:
  struct Span {
    wire::Event enter;
    Phase phase{};
    int64_t own_ns = 0;  // outside the spans within it
  };
  // By torchpulse.phase(), or by a framework's evaluation loop.
  struct NamedSpan {
    uint32_t name = 0;
    int64_t start_ns = 0;
    std::optional<Phase> phase;  // if the name is that of a built-in one
  };

  static Phase phase_of(wire::Call call);

  int64_t now() const { return now_; }
  bool between_spans() const { return spans_.empty(); }
  bool inside_update() const { return !spans_.empty() && spans_.front().enter.call == wire::Call::step; }
  Phase plain_phase() const { return spans_.empty() ? Phase::other : spans_.back().phase; }
  std::optional<Phase> declared_phase() const;
  // What time that is plainly `plain` counts as.
  Phase phase_for(Phase plain, bool evaluating) const;

  // Gives the time up to `time_ns` to `part`. Returns how much of it no hook explains.
  int64_t advance(int64_t time_ns, bool evaluating, StepPart& part);
  // The caller accounts for the time up to `time_ns`, which this returns.
  int64_t skip_to(int64_t time_ns);

  // Forgets the spans at `depth` and below it, whose ends were lost.
  void unwind(size_t depth);
  void enter(const wire::Event& event, bool evaluating, StepPart& part);
  // The span that has ended, unless its beginning was lost.
  std::optional<Span> leave(const wire::Leave& leave);
  void enter_named(uint32_t name, std::optional<Phase> phase);
  std::optional<NamedSpan> leave_named(uint32_t name);

  // An optimizer's step can run a closure, and Lightning runs all of training_step in one. From the step's start until
  // the closure's first backward pass, the time is not the optimizer's.
  void begin_closure(StepPart& part);
  // True for the first backward pass of the open optimizer step.
  bool note_backward_in_closure();

 private:
  int64_t now_ = 0;
  std::vector<Span> spans_;
  std::vector<NamedSpan> named_;
  bool closure_ran_ = false;
};

}  // namespace torchpulse::steps
