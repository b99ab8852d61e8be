// Weaker marks are part of a segment's steps, as model calls are of training, or a loop of their own before or after.
#pragma once

#include <unordered_map>

#include "loops/mark_log.h"

namespace torchpulse::loops {

// `lead_in` holds the weaker marks ahead of a segment's first own one. Returns the first that belongs to its first
// step. The marks of its second step show what a step holds; until there is one, the result is a guess.
uint64_t first_step_start(const MarkLog& log, MarkRange lead_in, std::optional<MarkRange> second_step);

// The first mark of `tail` that begins a loop of an actor which `segment` does not have, if there is one.
std::optional<uint64_t> first_stranger(const MarkLog& log, MarkRange segment, MarkRange tail);

// How often each line has made weaker marks between two own marks of a segment: once for a model call in training,
// and a loader's length for an evaluation after each epoch.
class WeakerMarkCounts {
 public:
  void add(const Mark& mark);
  // An own mark has come.
  void end_round() { ++round_; }
  // From now on the marks of these lines never make a segment of their own.
  void accept(const MarkLog& log, MarkRange tail);

  // The first mark of `tail` whose actor recurs, and whose line has far more marks there than in any earlier round.
  std::optional<uint64_t> first_unusual(const MarkLog& log, MarkRange tail) const;

 private:
  struct Count {
    uint64_t round = 0, in_round = 0;
    uint64_t most_before = 0;
  };

  std::unordered_map<uint64_t, Count> counts_;
  uint64_t round_ = 0;
};

}  // namespace torchpulse::loops
