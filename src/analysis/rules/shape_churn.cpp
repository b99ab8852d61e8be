#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/growth.h"
#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr uint32_t kManyShapes = 16;
constexpr uint32_t kHarmfulShapes = 100;
constexpr double kSlowerWhenNew = 1.5;
constexpr double kGraphGrowth = 64 * kMiB;

struct ShapeCosts {
  uint32_t shapes = 0;
  double fresh_steps = 0, fresh_time = 0, known_steps = 0, known_time = 0;

  bool fresh_are_slower() const {
    return fresh_steps >= kManyShapes && known_steps >= kManyShapes &&
           fresh_time / fresh_steps >= kSlowerWhenNew * known_time / known_steps;
  }
};

// Shapes are numbered as they appear, so one is new if its number is the highest yet.
ShapeCosts shape_costs(const RuleInput& input) {
  ShapeCosts costs;
  for (const Step& step : std::span(input.rank.steps).first(input.summary.warmup_steps))
    costs.shapes = std::max(costs.shapes, step.shape);
  input.each_steady_step([&](const Step& step, int64_t) {
    const bool fresh = step.shape > costs.shapes;
    costs.shapes = std::max(costs.shapes, step.shape);
    (fresh ? costs.fresh_steps : costs.known_steps) += 1;
    (fresh ? costs.fresh_time : costs.known_time) +=
        static_cast<double>(step.phase_ns[Phase::forward] + step.phase_ns[Phase::backward]);
  });
  return costs;
}

std::string padding_advice(const RuleInput& input) {
  std::string advice = input.framework == Framework::trainer
                           ? "Give the data collator pad_to_multiple_of=64, so that batches have a few sizes."
                           : "Pad or crop batches to a few fixed sizes, such as multiples of 64.";
  if (input.backend.supports(Feature::cudnn_benchmark))
    advice += " Leave torch.backends.cudnn.benchmark off while sizes vary.";
  if (input.backend.supports(Feature::empty_cache_frees_graphs))
    advice += " torch.mps.empty_cache() frees the kept graphs.";
  return advice;
}

}  // namespace

Findings shape_churn(const RuleInput& input) {
  if (!input.on_gpu()) return {};
  const ShapeCosts costs = shape_costs(input);
  if (costs.shapes < kManyShapes) return {};
  std::optional<Finding> finding;
  std::string slower;
  if (costs.fresh_are_slower()) {
    const double fresh = costs.fresh_time / costs.fresh_steps, known = costs.known_time / costs.known_steps;
    const double extra = (fresh - known) * costs.fresh_steps / static_cast<double>(input.step.count);
    finding = time_finding(input, recoverable(input, extra));
    slower = fmt::format(" The model takes {} for a new shape and {} for a known one.", format_duration(fresh),
                         format_duration(known));
  }
  // CUDA keeps nothing for a shape: there only a measured loss of time counts.
  if (!finding && !input.on_mps()) return {};
  if (!finding) finding = Finding{.weight = 0.1};

  finding->location = location_of(input.slowest_site(Phase::forward));
  finding->evidence = fmt::format("The model has had inputs of {} different shapes{}.{}", format_count(costs.shapes),
                                  input.on_mps() ? ", and MPS compiles and keeps a graph for each" : "", slower);
  if (input.on_mps()) {
    const auto growth = steady_growth(input, &MemorySample::process_bytes);
    const bool grows = growth && growth->total_bytes() >= kGraphGrowth;
    if (grows) finding->evidence += fmt::format(" The process has grown by {}.", format_bytes(growth->total_bytes()));
    if (grows || costs.shapes >= kHarmfulShapes) finding->severity = Severity::warning;
  }
  finding->advice = padding_advice(input);
  return {*finding};
}

}  // namespace torchpulse::rules
