#include <fmt/format.h>

#include "analysis/rules/growth.h"
#include "analysis/rules/lost_time.h"
#include "analysis/rules/new_shapes.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr uint32_t kHarmfulShapes = 100;
constexpr double kGraphGrowth = 64 * kMiB;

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

Findings cudnn_search(const RuleInput& input, const NewShapes& shapes) {
  auto finding = time_finding(input, shapes.lost);
  if (!finding) return {};
  finding->location = location_of(shapes.search);
  if (!finding->location) finding->location = location_of(input.slowest_site(Phase::forward));
  finding->evidence = fmt::format(
      "cudnn.benchmark is on, so cuDNN tries out its algorithms for each new shape of input, and there have been {}.",
      format_count(shapes.count));
  if (shapes.slower) {
    finding->evidence += fmt::format(" The model takes {} for a new shape and {} for a known one.",
                                     format_duration(shapes.slower->fresh), format_duration(shapes.slower->known));
  } else {
    finding->expected_speedup.reset();
    finding->evidence += fmt::format(" No shape has come twice, so the search probably takes much of each {} step.",
                                     format_duration(input.step.time));
  }
  const auto option = input.option(TrainingOption::cudnn_benchmark);
  finding->advice = fmt::format("Set {}, or pad or crop the inputs to a few fixed sizes.",
                                option ? option->phrase("False") : "torch.backends.cudnn.benchmark = False");
  return {*finding};
}

}  // namespace

Findings shape_churn(const RuleInput& input) {
  const NewShapes shapes = new_shapes(input);
  if (shapes.search) return cudnn_search(input, shapes);
  if (shapes.count < kManyShapes) return {};
  std::optional<Finding> finding = time_finding(input, shapes.lost);
  std::string slower;
  if (shapes.slower) {
    slower = fmt::format(" The model takes {} for a new shape and {} for a known one.",
                         format_duration(shapes.slower->fresh), format_duration(shapes.slower->known));
  } else if (finding) {
    finding->expected_speedup.reset();
    slower = fmt::format(" Most steps bring a new one, which is probably why the GPU works only {}.",
                         share_of_step(input, input.step.gpu.value_or(0)));
  }
  // CUDA keeps nothing for a shape: there only a measured loss of time counts.
  if (!finding && !input.on_mps()) return {};
  if (!finding) finding = Finding{.weight = 0.1};

  finding->location = location_of(input.slowest_site(Phase::forward));
  finding->evidence = fmt::format("The model has had inputs of {} different shapes{}.{}", format_count(shapes.count),
                                  input.on_mps() ? ", and MPS compiles and keeps a graph for each" : "", slower);
  if (input.on_mps()) {
    const auto growth = steady_growth(input, &MemorySample::process_bytes);
    const bool grows = growth && growth->total_bytes() >= kGraphGrowth;
    if (grows) finding->evidence += fmt::format(" The process has grown by {}.", format_bytes(growth->total_bytes()));
    if (grows || shapes.count >= kHarmfulShapes) finding->severity = Severity::warning;
  }
  finding->advice = padding_advice(input);
  return {*finding};
}

}  // namespace torchpulse::rules
