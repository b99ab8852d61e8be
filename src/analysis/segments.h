// Views of a run that hold only some of its segments. Figures and rules work on one as on a whole run.
#pragma once

#include "store/run.h"

namespace torchpulse {

// One of a rank's segments, as far as its steps are loaded.
struct LoadedSegment {
  Segment segment;            // with its number
  int64_t step_count = 0;     // of the whole segment
  int64_t time_ns = 0;        // of the steps loaded
  int64_t first_step_ns = 0;  // the length of the first of those
  bool has_steps = false;     // loaded
  bool trains = false;
};

// In order. Steps that were stored with no segment, as in format 1, are one.
std::vector<LoadedSegment> segments_of(const Rank& rank);

// The index of the segment that the run's headline figures describe: the longest of those with the best evidence,
// unless one with weaker evidence dwarfs them. `segments` must hold one with steps.
size_t main_segment(const std::vector<LoadedSegment>& segments);

// The steps of one segment, numbered from 0, with its own lines, models, loaders and readings.
Rank segment_view(const Rank& rank, const std::vector<LoadedSegment>& segments, size_t index);

// The same of the last segment.
Rank latest_view(Rank rank);
// The same of each rank's main segment.
Run main_view(const Run& run);
// `number` counts from 1. Throws Error if the main rank has no such segment.
Run numbered_view(const Run& run, int64_t number);

// The steps of all segments with one source, numbered from 0, with every note, reading and logged value of the run.
Run source_view(const Run& run, StepSource source);
// The same for the main segment's source. These are the steps that a run's count of steps is of.
Run counted_view(const Run& run);
int64_t steps_of_source(const Rank& rank, StepSource source);

bool has_several_segments(const Run& run);

// "one call of GPT2LMHeadModel"
std::string step_words(const Segment& segment);

}  // namespace torchpulse
