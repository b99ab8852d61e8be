#include "steps/step_part.h"

#include <algorithm>
#include <utility>

namespace torchpulse::steps {
namespace {

void add_times(Step& sum, const Step& part) {
  for (size_t phase = 0; phase < kPhaseCount; ++phase) sum.phase_ns[phase] += part.phase_ns[phase];
  sum.sync_idle_ns += part.sync_idle_ns;
  sum.transfer_idle_ns += part.transfer_idle_ns;
  sum.restart_ns += part.restart_ns;
  sum.waits += part.waits;
  if (sum.samples == 0) sum.samples = part.samples;
  if (sum.shape == 0) sum.shape = part.shape;
}

}  // namespace

void PendingLoss::add(const wire::Backward& backward) {
  const bool is_from_grad = !backward.accumulates;
  if (backward.loss <= 0 || (is_from_grad && !empty() && !from_grad)) return;
  if (is_from_grad || from_grad) parts.clear();
  from_grad = is_from_grad;
  if (parts.size() < StepPart::kMaxListed) parts.push_back(backward.loss);
  sum = backward.divided_loss;
}

SiteCost& StepPart::cost(const SiteKey& key) {
  constexpr size_t kMaxCosts = 512;
  const auto found =
      std::find_if(costs.rbegin(), costs.rend(), [&key](const SiteCost& cost) { return cost.key == key; });
  if (found != costs.rend()) return *found;
  // Site 0 is no line, and takes what does not fit.
  return costs.size() < kMaxCosts || key == SiteKey{} ? costs.emplace_back(SiteCost{key}) : cost({});
}

void StepPart::add_module(uint32_t module) {
  if (modules.size() < Segment::kMaxListed && std::find(modules.begin(), modules.end(), module) == modules.end())
    modules.push_back(module);
}

void StepPart::absorb(const StepPart& next) {
  add_times(step, next.step);
  for (const SiteCost& added : next.costs) {
    SiteCost& sum = cost(added.key);
    sum.calls += added.calls;
    sum.time_ns += added.time_ns;
    sum.idle_ns += added.idle_ns;
    sum.bytes += added.bytes;
  }
  named_ns.insert(named_ns.end(), next.named_ns.begin(), next.named_ns.end());
  samples.insert(samples.end(), next.samples.begin(), next.samples.end());
  for (const uint32_t module : next.modules) add_module(module);
  if (!next.loss.empty()) loss = next.loss;
}

void StepPart::relabel_as_evaluation() {
  step = {.start_ns = step.start_ns, .phase_ns = step.phase_ns};
  for (const Phase phase : {Phase::data, Phase::transfer, Phase::forward, Phase::sync, Phase::other}) {
    step.phase_ns[Phase::evaluation] += std::exchange(step.phase_ns[phase], 0);
  }
  for (SiteCost& cost : costs) {
    if (cost.key.phase != Phase::checkpoint && cost.key.phase != Phase::communication)
      cost.key.phase = Phase::evaluation;
    cost.idle_ns = 0;
  }
  for (PhaseSample& sample : samples) {
    if (sample.phase != Phase::checkpoint && sample.phase != Phase::communication) sample.phase = Phase::evaluation;
  }
  modules.clear();
}

StepPart StepPart::as_last() const {
  StepPart last = *this;
  last.step = settled;
  last.samples.clear();
  // What is cut off the step is cut off its lines.
  ByPhase<int64_t> left = settled.phase_ns;
  for (SiteCost& cost : last.costs) {
    if (cost.time_ns > left[cost.key.phase]) cost = {};
    left[cost.key.phase] -= cost.time_ns;
  }
  return last;
}

void StepPart::reset(int64_t start_ns) {
  step = {.start_ns = start_ns};
  costs.clear();
  named_ns.clear();
  samples.clear();
  modules.clear();
  loss.value.reset();
  loss.parts.clear();
  loss.sum = false;
  loss.from_grad = false;
  has_mark = false;
  begins_step = false;
  fresh_batch = false;
}

}  // namespace torchpulse::steps
