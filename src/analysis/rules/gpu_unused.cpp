#include <fmt/format.h>

#include "analysis/rules/rules.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// A GPU needs about this long just to launch the kernels of a small model's step.
constexpr double kTooSmallForGpu = 2 * kMillisecond;

std::string move_to_gpu(const RuleInput& input) {
  const std::string& type = input.rank.device.available;
  switch (input.framework) {
    case Framework::trainer:
      return "Remove use_cpu=True from TrainingArguments.";
    case Framework::lightning:
      return "Use Trainer(accelerator=\"auto\").";
    case Framework::accelerate:
      return "Remove cpu=True from the Accelerator, and pass the model to its prepare().";
    case Framework::none:
      break;
  }
  return fmt::format(
      "Move the model and each batch with .to(\"{}\").{}", type,
      type == "mps" ? " torch.cuda.is_available() is False on a Mac, so a test of that alone picks the CPU." : "");
}

}  // namespace

Findings gpu_unused(const RuleInput& input) {
  if (input.on_gpu() || input.step.count == 0) return {};
  const std::string& available = input.rank.device.available;
  const bool usable = available == "cuda" || available == "mps";
  if (!usable && input.info.gpu_names.empty()) return {};

  const std::string gpu = input.info.gpu_names.empty() ? available : input.info.gpu_names.front();
  Finding finding{.severity = Severity::warning, .location = location_of(input.model), .weight = 0.95};
  finding.evidence = fmt::format("The model runs on the CPU, though this machine has a GPU ({}){}.", gpu,
                                 usable ? "" : ": this PyTorch cannot use it");
  finding.advice = usable ? move_to_gpu(input) : "`torchpulse doctor` says why, and what to install or unset.";
  const double computing = input.step.time - input.step.phase[Phase::data] - input.step.phase[Phase::checkpoint];
  if (computing < kTooSmallForGpu) {
    finding.severity = Severity::info;
    finding.advice = fmt::format("With {} of work a step the CPU is likely the faster choice. For a larger model: {}",
                                 format_duration(computing), finding.advice);
  }
  return {finding};
}

}  // namespace torchpulse::rules
