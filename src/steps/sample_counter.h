#pragma once

#include "steps/waiting_batches.h"
#include "store/run.h"
#include "wire/records.h"

namespace torchpulse::steps {

// Counts each batch once, in the step that trains on it. A model is also called to act, to sample and to measure, so
// the builder calls count() only once a batch has reached a backward pass, or is all that the step does.
class SampleCounter {
 public:
  WaitingBatches& waiting() { return waiting_; }

  // The part has been given a batch from a loader.
  void begin_batch();
  void begin_part();
  void note_input(const wire::Forward& forward);
  // Whether a fetched batch has been through a model with gradients, and is not counted yet.
  bool has_fetched_input() const { return from_loader_ && input_.gradients; }

  // Adds the present batch to the step, unless it is there.
  void count(int64_t loader, Step& step);
  // Call it ahead of count() for a backward pass.
  void begin_backward(const wire::Backward& backward, Step& step);
  // And this after it. An optimizer's closure runs again on the same batch.
  void end_backward(int64_t loader, bool in_closure);

 private:
  struct Input {
    uint32_t module = 0;
    uint32_t size = 0;
    bool gradients = false;
  };

  WaitingBatches waiting_;
  Input input_;               // that has not been counted
  bool due_ = true;           // the next input is another batch
  bool from_loader_ = false;  // the part's batches are
  uint32_t backward_site_ = 0;
};

}  // namespace torchpulse::steps
