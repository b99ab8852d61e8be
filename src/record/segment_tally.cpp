#include "record/segment_tally.h"

#include <algorithm>

namespace torchpulse {
namespace {

void name_model(const std::vector<const Definitions::Model*>& models, Segment& segment) {
  if (models.empty()) return;
  const auto smaller = [](auto* a, auto* b) { return a->parameters < b->parameters; };
  const Definitions::Model& largest = **std::max_element(models.begin(), models.end(), smaller);
  const auto has_same_caller = [&largest](auto* model) { return model->caller == largest.caller; };
  segment.calls_layers =
      models.size() > 1 && !largest.caller.empty() && std::all_of(models.begin(), models.end(), has_same_caller);
  segment.model = segment.calls_layers ? largest.caller : largest.type;
}

}  // namespace

void SegmentTally::count_modules(const steps::StepPart& step, std::vector<ModuleUse>& uses) {
  for (const uint32_t module : step.modules) {
    const auto use = std::find_if(uses.begin(), uses.end(), [module](auto& known) { return known.module == module; });
    if (use != uses.end()) {
      ++use->steps;
    } else if (uses.size() < Segment::kMaxListed) {
      uses.push_back({module, 1});
    }
  }
}

void SegmentTally::add(const steps::StepPart& step) {
  // The first step loads and compiles, which is no line's usual cost.
  if (steps_ == 0) {
    start_ns_ = step.step.start_ns;
  } else {
    sites_.add(step);
    stacks_.add(step);
  }
  ++steps_;
  count_modules(step, uses_);
}

Segment SegmentTally::describe(const std::vector<steps::StepPart>& further, const std::unordered_set<int64_t>& loaders,
                               const Definitions& definitions) const {
  Segment segment{.source = source_,
                  .first_step = first_step_,
                  .start_ns = steps_ > 0 ? start_ns_ : further.front().step.start_ns,
                  .loaders = {loaders.begin(), loaders.end()}};
  std::sort(segment.loaders.begin(), segment.loaders.end());
  segment.loaders.resize(std::min(segment.loaders.size(), Segment::kMaxListed));

  std::vector<ModuleUse> uses = uses_;
  for (const steps::StepPart& step : further) count_modules(step, uses);
  int64_t most_steps = 0;
  for (const ModuleUse& use : uses) most_steps = std::max(most_steps, use.steps);
  std::vector<const Definitions::Model*> regular;
  for (const ModuleUse& use : uses) {
    segment.modules.push_back(use.module);
    if (2 * use.steps <= most_steps) continue;
    ++segment.model_count;
    if (const auto model = definitions.models.find(use.module); model != definitions.models.end())
      regular.push_back(&model->second);
  }
  name_model(regular, segment);
  return segment;
}

}  // namespace torchpulse
