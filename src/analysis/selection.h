// Makes the views of segments.h.
#pragma once

#include <span>

#include "analysis/segments.h"

namespace torchpulse {

// The loaded steps whose numbers are from `first` up to `end`.
std::span<const Step> steps_between(const Rank& rank, int64_t first, int64_t end);

// Some of a rank's segments, which all have one source.
class Selection {
 public:
  // `chosen` are indices of `segments`, in order.
  Selection(const Rank& rank, const std::vector<LoadedSegment>& segments, std::vector<size_t> chosen);

  // Their steps, with all else that the run holds.
  Rank within_run() const;
  // The steps of the one segment chosen, with only what belongs to it.
  Rank alone() const;

 private:
  struct Range {
    int64_t first = 0, end = 0;  // the numbers of its steps in the rank
    int64_t new_first = 0;
  };

  Rank with_steps() const;
  const Range* range_of(int64_t step) const;
  // For a step that was not chosen, the number of the last chosen one before it.
  int64_t renumbered(int64_t step) const;
  NamedSeries series_of(const NamedSeries& series, bool all_points) const;
  std::vector<Site> merged_sites() const;
  std::vector<Note> own_notes(int64_t from_ns, int64_t to_ns) const;

  const Rank& rank_;
  const std::vector<LoadedSegment>& segments_;
  std::vector<size_t> chosen_;
  std::vector<Range> ranges_;
};

}  // namespace torchpulse
