#include <fmt/format.h>

#include <algorithm>

#include "analysis/recipe_status.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr double kGpuBoundShare = 0.7;
constexpr double kShortestGpuStep = 5 * kMillisecond;  // sensors overstate the short kernels of a shorter one

// A typical figure; the gain varies with the model. Data-centre cards (capability 8.0, 9.x, 10.x) do half precision
// some 15 times as fast as float32, other cards 2 to 8 times, and every card twice as fast as TF32.
double typical_gain(std::optional<Release> capability, bool tf32) {
  if (tf32) return 1.5;
  const bool data_centre = capability == Release{8, 0} || (capability >= Release{9, 0} && capability < Release{11, 0});
  return data_centre ? 5 : 2;
}

bool uses_half_precision(const RuleInput& input) {
  for (const ModelNote& model : notes_of<ModelNote>(input.rank)) {
    if (model.autocasts_to_half()) return true;
  }
  // The model's note cannot show autocast that is on only in a part of it.
  for (const KernelWindow& window : input.rank.windows) {
    for (const std::string& name : window.names) {
      if (contains_any(name, {"bf16", "BFloat16", "bfloat16", "f16f16", "fp16", "c10::Half", "3c104Half"})) return true;
    }
  }
  return false;
}

std::string precision_option(const RuleInput& input, bool bf16) {
  if (const auto option = input.option(bf16 ? TrainingOption::bf16 : TrainingOption::fp16)) return option->phrase();
  return fmt::format("`with torch.autocast(\"{}\", dtype=torch.{}):` around the forward pass and the loss{}",
                     input.rank.device.type, bf16 ? "bfloat16" : "float16",
                     bf16 || !input.trains() ? "" : ", with a GradScaler");
}

}  // namespace

Findings full_precision(const RuleInput& input) {
  const MeanStep& step = input.step;
  if (!input.model || !step.gpu || *step.gpu < std::max(kGpuBoundShare * step.time, kShortestGpuStep)) return {};
  if (!input.model->has_float32_weights() || uses_half_precision(input)) return {};
  // A recipe has settled the matter by measurement.
  if (recipe_settles(input.info, input.rank, "precision")) return {};
  // float16 needs a GradScaler, which is a safe thing to advise only on CUDA.
  const bool bf16 = input.backend.supports(Feature::bf16_autocast);
  if (!bf16 && !(input.on_cuda() && input.backend.supports(Feature::fp16_autocast))) return {};

  const NoteFlag tf32_switch = input.model->has_conv.is_true() ? input.model->tf32_conv : input.model->tf32_matmul;
  const bool tf32 = input.backend.supports(Feature::tf32) && tf32_switch.is_true();
  Finding finding{.location = location_of(input.slowest_site(Phase::forward))};
  if (!finding.location) finding.location = location_of(input.model);
  finding.evidence = fmt::format("The GPU is busy {} of the time, and the model computes in {} without autocast.",
                                 format_share(*step.gpu / step.time), tf32 ? "TF32" : "float32");
  if (input.on_mps()) {
    finding.advice = fmt::format(
        "Mixed precision saves memory, but is faster on some Macs and slower on others. Let "
        "`torchpulse tune` measure it before you use {}.",
        precision_option(input, bf16));
    return {finding};
  }
  const double saved = *step.gpu * (1 - 1 / typical_gain(input.backend.capability, tf32));
  finding.severity = Severity::warning;
  finding.weight = saved / step.time;
  finding.expected_speedup = step.time / (step.time - saved);
  finding.advice =
      fmt::format("Use {}. `torchpulse tune` measures the gain and checks that the loss follows the same path.",
                  precision_option(input, bf16));
  return {finding};
}

}  // namespace torchpulse::rules
