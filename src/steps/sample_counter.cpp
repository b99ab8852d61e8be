#include "steps/sample_counter.h"

namespace torchpulse::steps {

void SampleCounter::begin_batch() {
  begin_part();
  from_loader_ = true;
}

void SampleCounter::begin_part() {
  input_ = {};
  due_ = true;
  from_loader_ = false;
}

// The first module that is called with gradients takes the batch. If no loader says when that comes, it is the latest
// input of that module.
void SampleCounter::note_input(const wire::Forward& forward) {
  const Input input{forward.module, forward.batch_size, forward.gradients};
  const bool again = input.module == input_.module && input.gradients == input_.gradients && !from_loader_;
  if (input.size > 0 && (input_.size == 0 || input.gradients > input_.gradients || again)) input_ = input;
}

void SampleCounter::count(int64_t loader, Step& step) {
  const uint32_t size = input_.size;
  input_ = {};
  if (!due_ || (size == 0 && !from_loader_)) return;
  step.samples += from_loader_ ? waiting_.take(loader, size) : size;
  due_ = false;
}

// Without a loader, backward passes are over different batches only if they come from one line or divide their loss.
// Otherwise the later pass replaces the earlier.
void SampleCounter::begin_backward(const wire::Backward& backward, Step& step) {
  const bool repeats = backward.site == backward_site_ && backward.accumulates;
  const bool adds = from_loader_ || repeats || backward.divided_loss;
  if (!adds && due_ && input_.size > 0) step.samples = 0;
  backward_site_ = backward.site;
}

void SampleCounter::end_backward(int64_t loader, bool in_closure) {
  due_ = !in_closure && (!from_loader_ || waiting_.has(loader));
}

}  // namespace torchpulse::steps
