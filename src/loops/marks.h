// A mark is an event that may be evidence of a step. docs/dev/steps.md defines the words of this folder.
#pragma once

#include <compare>
#include <optional>

#include "base/step_source.h"
#include "wire/event.h"

namespace torchpulse::loops {

// Who made a mark.
struct Actor {
  uint32_t id = 0;     // of the optimizer or module, or the line of the backward call or read
  uint32_t model = 0;  // for a backward call or torchpulse.step(), the first model that was called for it

  bool operator==(const Actor&) const = default;
  uint64_t key() const { return uint64_t{model} << 32 | id; }
};

struct Mark {
  // The number of the event at which the work for this mark began: its fetch, or the outermost span around it.
  uint64_t position = 0;
  Actor actor;
  uint32_t previous_id = 0;  // of the mark of the same source before it
  uint32_t site = 0;
  StepSource source = StepSource::none;
  bool gradients = false;    // false only for a read, and for a model call without them
  bool fresh_batch = false;  // a loader has given a batch since the mark of the same source before it
};

// Finds the marks among a process's events. A span is a mark as it begins.
class MarkReader {
 public:
  std::optional<Mark> read(const wire::Event& event);
  // The events read so far.
  uint64_t position() const { return position_; }

 private:
  static constexpr uint64_t kNowhere = ~uint64_t{0};
  static constexpr uint8_t kNoUpdate = 0xFF, kAllSources = 0xFF;

  // The first model called since it was last taken, or the one taken then if there has been none.
  class FirstModel {
   public:
    void offer(uint32_t module) {
      if (taken_) module_ = module;
      taken_ = false;
    }
    uint32_t take() {
      taken_ = true;
      return module_;
    }

   private:
    uint32_t module_ = 0;
    bool taken_ = true;
  };

  std::optional<Mark> read_enter(const wire::Event& event, uint64_t position);
  void read_leave(const wire::Event& event);
  Mark make_mark(StepSource source, Actor actor, uint32_t site, bool gradients);

  uint64_t position_ = 0;
  uint64_t outermost_span_ = 0;
  uint64_t first_fetch_ = kNowhere;   // since the last mark
  uint8_t update_depth_ = kNoUpdate;  // of the open optimizer span, whose closure makes no marks
  uint8_t fresh_for_ = 0;             // a bit for each source
  FirstModel for_backward_, for_explicit_step_;
  std::array<uint32_t, kStepSourceNames.size()> previous_ids_{};
};

}  // namespace torchpulse::loops
