// Real tokens and padding, from the batches that were looked at.
#pragma once

#include "analysis/summary.h"
#include "base/json_fwd.h"

namespace torchpulse {

struct Tokens {
  int64_t batches = 0;  // that were looked at
  double padding_share = 0;
  std::optional<double> per_sample, per_s;  // without padding
  double relative_error = 0;                // the standard error of those, as a share of them
};

// `rank` is taken as one segment. Absent if no batch showed its padding.
std::optional<Tokens> tokens_of(const Rank& rank, const Summary& summary);

Json tokens_json(const std::optional<Tokens>& tokens);

}  // namespace torchpulse
