#include "analysis/breakdown.h"

#include <algorithm>

namespace torchpulse {

std::vector<CostlyLine> costly_lines(const Rank& rank, const Summary& summary) {
  constexpr size_t kListed = 50;
  std::vector<CostlyLine> lines;
  if (rank.steps.size() < 2) return lines;
  const auto total = static_cast<double>(rank.steps.back().end_ns() - rank.steps[1].start_ns);
  for (const Site& site : rank.sites) {
    if (total <= 0 || site.time_ns <= 0 || site.location.file.empty()) continue;
    const double share = std::min(1.0, static_cast<double>(site.time_ns) / total);
    const bool waits = site.phase == Phase::sync || site.phase == Phase::transfer;
    const double working = waits ? summary.gpu_busy.value_or(0) - summary.gpu_copying : 0;
    lines.push_back({&site, share, std::min(share, 1 - working)});
  }
  std::stable_sort(lines.begin(), lines.end(), [](auto& a, auto& b) { return a.cost_share > b.cost_share; });
  if (lines.size() > kListed) lines.resize(kListed);
  return lines;
}

std::map<std::string, double> named_phase_shares(const Rank& rank, const Summary& summary) {
  std::map<std::string, double> shares;
  const auto steady = static_cast<int64_t>(steady_steps(rank, summary).size());
  const double total = summary.mean_ms.value_or(0) * 1e6 * static_cast<double>(steady);
  if (total <= 0) return shares;
  for (const auto& [name, points] : rank.named_phases) {
    double& share = shares[name];
    for (const Point& point : points) {
      if (point.step >= rank.step_count() - steady && point.step < rank.step_count()) share += point.value / total;
    }
  }
  return shares;
}

}  // namespace torchpulse
