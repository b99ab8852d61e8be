#include "loops/read_ranking.h"

#include <algorithm>

namespace torchpulse::loops {

bool ReadRanking::add(const Mark& read) {
  constexpr int64_t kRecurs = 3;
  constexpr size_t kMaxLines = 16384;
  if (lines_.size() >= kMaxLines && !lines_.contains(read.site)) return false;
  Line& line = lines_[read.site];
  if (line.reads == 0) {
    line = {.site = read.site, .names_loss = names_loss_ && names_loss_(read.site), .first_position = read.position};
  }
  ++line.reads;
  line.last_position = read.position;
  if (read.site == chosen_) return false;

  const Line rival = chosen();
  line.reads_in_a_row = line.chosen_reads_then == rival.reads ? line.reads_in_a_row + 1 : 1;
  line.chosen_reads_then = rival.reads;
  const bool outlasts = line.reads_in_a_row >= std::max(kRecurs, rival.reads + 1);
  const bool keeps_up = line.reads >= std::max(kRecurs, rival.reads) && line.reads_in_a_row == 1;
  if (!outlasts && !(keeps_up && line.names_loss && !rival.names_loss)) return false;
  chosen_ = read.site;
  return true;
}

}  // namespace torchpulse::loops
