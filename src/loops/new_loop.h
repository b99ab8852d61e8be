// Notices that the script has left one loop for another of the same source: the next model of a sweep, say.
#pragma once

#include "loops/mark_log.h"
#include "loops/step_rule.h"

namespace torchpulse::loops {

// So many marks of one actor, while the anchor stays away, are a loop.
constexpr uint64_t kRepeatsOfALoop = 16;
// No step has more marks of its segment's source than this beyond those of the longest step before it.
constexpr uint64_t kLongestStep = 1024;

// What is known of the anchor's absence.
enum class Absence : uint8_t {
  may_end,   // it may still come back
  too_long,  // it has lasted for kLongestStep
  final,     // the segment ends here
};

struct NewLoop {
  uint64_t first_mark = 0;
  std::optional<Actor> anchor;  // none if no actor recurs
  bool replaces = false;        // the old anchor never came round, so the segment so far was no loop
};

// `segment` holds the marks of the segment so far, and `longest_round` is the most that the anchor has stayed away for.
std::optional<NewLoop> find_new_loop(const MarkLog& log, MarkRange segment, const StepRule& rule,
                                     uint64_t longest_round, Absence absence);

}  // namespace torchpulse::loops
