#pragma once

#include <set>

#include "record/segment_tally.h"
#include "steps/late_values.h"
#include "steps/step_builder.h"
#include "store/writer.h"

namespace torchpulse {

// Running sums over the steps of the latest segment's source, from which a caller takes differences.
struct StepTotals {
  StepSource source = StepSource::none;
  int64_t steps = 0, time_ns = 0, samples = 0;
  std::optional<double> loss;
  MemorySample memory;
};

// Stores one process's steps, and all that is stored by step, for segments that it is told of.
class StepReading {
 public:
  // All that depends on the events so far. restore() goes back to a copy of it.
  struct State {
    steps::StepBuilder builder;
    steps::LateValues values;
    SegmentTally segment;
    int64_t segment_index = 0;  // in the file, which leaves out segments without a step
    int64_t steps = 0;
    std::array<StepTotals, kStepSourceNames.size()> totals{};
    StepSource latest_source = StepSource::none, best_source = StepSource::none;  // of the steps stored
    std::set<int64_t> best_loaders;  // that fed the ended segments of the best source
    MemorySample memory, last_memory;
    KernelWindow window;
  };
  // Is told the step in which the note of that key came.
  using NoteSink = std::function<void(int64_t key, int64_t step)>;

  StepReading(RunWriter& writer, int process, const Definitions& definitions, NoteSink note_sink);
  StepReading(const StepReading&) = delete;
  StepReading& operator=(const StepReading&) = delete;

  // Stands for a note among the events.
  static wire::Event note_event(int64_t key, int64_t time_ns) {
    return {.time_ns = time_ns, .type = wire::Type::note, .site = static_cast<uint32_t>(key)};
  }

  void apply(const wire::Event& event);
  // Ends the present segment. With a rule of no source, none follows.
  void begin_segment(const loops::StepRule& rule);
  // Puts the present segment into the writer, with the steps that are not final yet.
  void write(bool with_sites);

  const State& state() const { return state_; }
  void restore(const State& state);

  // These count the steps that were not final at the last write().
  StepSource best_source() const;
  int64_t step_count() const;  // of the latest segment's source
  int64_t steps_of_all_sources() const { return state_.steps + provisional_steps_; }
  StepTotals totals() const;
  // Whether the loader feeds a segment of the best source.
  bool trains(int64_t loader) const;

 private:
  StepSource source() const { return state_.builder.rule().source; }
  StepSource latest_source() const { return provisional_steps_ > 0 ? source() : state_.latest_source; }
  void add_memory(const wire::Event& event);
  void store_step(const steps::StepPart& step);
  void store_value(uint32_t name, Point point);
  void store_segment(const std::vector<steps::StepPart>& further, bool with_sites);

  RunWriter& writer_;
  int process_;
  const Definitions& definitions_;
  NoteSink note_sink_;
  State state_;
  int64_t provisional_steps_ = 0;
  bool changed_ = false;
};

}  // namespace torchpulse
