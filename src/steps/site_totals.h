#pragma once

#include <map>
#include <utility>

#include "steps/step_part.h"

namespace torchpulse::steps {

// What each line has cost over the steps so far.
class SiteTotals {
 public:
  void add(const StepPart& step) {
    for (const SiteCost& cost : step.costs) {
      if (cost.key.site == 0 || (totals_.size() >= kMaxSites && !totals_.contains(cost.key))) continue;
      Total& total = totals_[cost.key];
      total.cost.calls += cost.calls;
      total.cost.time_ns += cost.time_ns;
      total.cost.idle_ns += cost.idle_ns;
      total.cost.bytes = std::min(total.cost.bytes + cost.bytes, int64_t{1} << 60);
      total.steps += cost.calls > 0;
      total.changed = true;
    }
    other_ns_ += step.step.phase_ns[Phase::other];
    for (const auto& [sample, phase] : step.samples) {
      if (phase != Phase::other) continue;
      sampled_ns_ += static_cast<double>(sample.weight_ns);
      const SiteKey key{sample.site, kSampled, Phase::other};
      if (sample.site == 0 || (totals_.size() >= kMaxSites && !totals_.contains(key))) continue;
      ++totals_[key].cost.calls;
      totals_[key].sampled_ns += static_cast<double>(sample.weight_ns);
    }
  }

  // The next write_changes() writes them all.
  void touch() {
    for (auto& entry : totals_) entry.second.changed = true;
  }

  // Calls write(a stable number, the site without its location, its line's number) for each that has changed.
  template <typename Write>
  void write_changes(Write write) {
    for (auto& [key, total] : totals_) {
      const bool sampled = key.call == kSampled;
      if (!std::exchange(total.changed, false) && !sampled) continue;
      const SiteCost& cost = total.cost;
      // The samples share out the time that no hook explains.
      const auto estimate =
          static_cast<int64_t>(static_cast<double>(other_ns_) * total.sampled_ns / std::max(sampled_ns_, 1.0));
      const int64_t number = int64_t{key.site} << 16 | static_cast<int>(key.call) << 8 | static_cast<int>(key.phase);
      write(number,
            Site{.phase = key.phase,
                 .call = std::string(sampled ? "sampled" : wire::kCallNames[static_cast<size_t>(key.call)]),
                 .calls = cost.calls,
                 .steps = sampled ? cost.calls : total.steps,
                 .time_ns = sampled ? estimate : cost.time_ns,
                 .idle_ns = cost.idle_ns,
                 .bytes = cost.bytes},
            key.site);
    }
  }

 private:
  static constexpr size_t kMaxSites = 2048;
  static constexpr wire::Call kSampled = wire::Call::end;
  struct Total {
    SiteCost cost;
    int64_t steps = 0;
    double sampled_ns = 0;
    bool changed = false;
  };

  std::map<SiteKey, Total> totals_;
  int64_t other_ns_ = 0;
  double sampled_ns_ = 0;
};

}  // namespace torchpulse::steps
