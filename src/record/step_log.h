#pragma once

#include <deque>

#include "loops/segmenter.h"
#include "record/step_reading.h"

namespace torchpulse {

// Turns one process's events into stored segments and steps.
//
// The segmenter sees each event at once, and may revise a boundary that lies up to loops::kRevisableEvents back. So
// those events are kept, with checkpoints among them, and are read again from the last checkpoint before a revision.
class StepLog {
 public:
  StepLog(RunWriter& writer, int process, const Definitions& definitions, StepReading::NoteSink note_sink);

  void feed(const wire::Event& event);
  // Brings reading() up to the last event.
  void catch_up();
  // Puts what has changed into the writer, with the steps that are not final yet.
  void write(bool with_sites);
  // No more events will come.
  void finish();

  // As of the last catch_up() or write().
  const StepReading& reading() const { return reading_; }
  bool has_too_many_segments() const { return too_many_segments_; }

 private:
  struct Checkpoint {
    uint64_t position;
    StepReading::State state;
    RunWriter::Bookmark bookmark;
  };

  uint64_t end() const { return first_kept_ + events_.size(); }
  void add_checkpoint();
  void go_back_to(uint64_t position);

  RunWriter& writer_;
  int process_;
  loops::Segmenter segmenter_;
  StepReading reading_;
  std::deque<wire::Event> events_;
  std::deque<Checkpoint> checkpoints_;  // the first is at first_kept_
  uint64_t first_kept_ = 0, applied_ = 0;
  bool finished_ = false, too_many_segments_ = false;
};

}  // namespace torchpulse
