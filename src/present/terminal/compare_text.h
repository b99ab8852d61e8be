#pragma once

#include <string>
#include <vector>

#include "analysis/compare.h"
#include "base/terminal.h"

namespace torchpulse {

// A change in words, the same on the terminal and on the page.
struct ChangeWords {
  std::string a, b, ratio, interval, verdict;
};
ChangeWords change_words(const Change& change);

// The figures under their headings, without those that neither run has.
struct ChangeGroup {
  std::string heading;
  std::vector<Change> changes;
};
std::vector<ChangeGroup> change_groups(const Comparison& comparison);

// What `compare` prints, as whole lines.
std::string compare_text(const Comparison& comparison, const Terminal& terminal);

}  // namespace torchpulse
