// Batches that the script makes with no DataLoader, and saves with no call that is hooked.
//
// Samples of the training thread measure a line's time, but arithmetic outside any module is sampled in the same way.
// What the line does can only be inferred from its text, so each result says how good that evidence is.
#pragma once

#include <cstdint>
#include <string>

#include "analysis/finding.h"
#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

// A sampled line that was seen less often may have been seen by chance.
constexpr int64_t kFewestSightings = 3;

// Weakest first.
enum class Clue : uint8_t {
  none,
  idiom,  // the function's name is a usual one for this work, as get_batch is
  call,   // the line calls a function that is known to do this work, such as np.load
};

struct OwnWork {
  double time = 0;             // nanoseconds a step
  const Site* site = nullptr;  // the costliest
  Clue clue = Clue::none;      // for that site
};

OwnWork own_batches(const RuleInput& input);
OwnWork own_saves(const RuleInput& input);

// Whether the line is one of those that they sum. A mere word in a name, as in batch_iou, is no clue.
bool makes_batches(const Location& location);
bool saves_state(const Location& location);

// " Judging only by the names, it probably makes batches."
std::string guess_sentence(std::string_view what_it_does);

// Makes the advice conditional unless a call was seen.
void word_as_guess(const OwnWork& work, Finding& finding);

}  // namespace torchpulse::rules
