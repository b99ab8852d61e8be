#pragma once

#include <unordered_set>

#include "record/definitions.h"
#include "steps/site_totals.h"
#include "steps/stack_totals.h"

namespace torchpulse {

// What the steps of one segment add up to.
class SegmentTally {
 public:
  SegmentTally() = default;
  SegmentTally(StepSource source, int64_t first_step) : source_(source), first_step_(first_step) {}

  void add(const steps::StepPart& step);
  int64_t steps() const { return steps_; }
  steps::SiteTotals& sites() { return sites_; }
  steps::StackTotals& stacks() { return stacks_; }

  // As it would be with `further` steps. There must be one in all.
  Segment describe(const std::vector<steps::StepPart>& further, const std::unordered_set<int64_t>& loaders,
                   const Definitions& definitions) const;

 private:
  struct ModuleUse {
    uint32_t module = 0;
    int64_t steps = 0;
  };
  static void count_modules(const steps::StepPart& step, std::vector<ModuleUse>& uses);

  StepSource source_ = StepSource::none;
  int64_t first_step_ = 0, start_ns_ = 0, steps_ = 0;
  std::vector<ModuleUse> uses_;
  steps::SiteTotals sites_;
  steps::StackTotals stacks_;
};

}  // namespace torchpulse
