#pragma once

#include <functional>
#include <unordered_map>

#include "loops/marks.h"

namespace torchpulse::loops {

// Chooses the line whose reads are the steps of a script that calls no model, backward or optimizer.
//
// A line is chosen on its third read. Another replaces it by outlasting it, or by keeping up with it and naming the
// loss where the chosen line does not.
class ReadRanking {
 public:
  using NamesLoss = std::function<bool(uint32_t site)>;
  struct Line {
    uint32_t site = 0;
    bool names_loss = false;
    uint64_t first_position = 0, last_position = 0;
    int64_t reads = 0;
    int64_t reads_in_a_row = 0;     // with none of the chosen line between them
    int64_t chosen_reads_then = 0;  // at its last read
  };

  explicit ReadRanking(NamesLoss names_loss) : names_loss_(std::move(names_loss)) {}

  // True if the read's line replaces the chosen one.
  bool add(const Mark& read);
  // Its site is 0 while none is chosen.
  Line chosen() const { return chosen_ == 0 ? Line() : lines_.at(chosen_); }

 private:
  NamesLoss names_loss_;
  std::unordered_map<uint32_t, Line> lines_;
  uint32_t chosen_ = 0;
};

}  // namespace torchpulse::loops
