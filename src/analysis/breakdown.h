// Time by the user's own lines and names.
#pragma once

#include "analysis/summary.h"

namespace torchpulse {

struct CostlyLine {
  const Site* site;
  double share;       // of the wall time of all steps but the first
  double cost_share;  // the same, but a wait for the GPU costs no more than the GPU is idle
};

// The 50 costliest at most, the costliest first. Needs a whole load.
std::vector<CostlyLine> costly_lines(const Rank& rank, const Summary& summary);

// For each name given to torchpulse.phase(), its share of the steps after the warm-up.
std::map<std::string, double> named_phase_shares(const Rank& rank, const Summary& summary);

}  // namespace torchpulse
