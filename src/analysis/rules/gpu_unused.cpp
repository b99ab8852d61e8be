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
  if (const auto best = input.option(TrainingOption::best_device)) return fmt::format("Use {}.", best->phrase());
  if (const auto cpu = input.option(TrainingOption::cpu)) {
    if (input.framework == Framework::accelerate)
      return fmt::format("Remove {} from the {}, and pass the model to its prepare().", cpu->argument(), cpu->owner);
    return fmt::format("Remove {} from {}.", cpu->argument(), cpu->owner);
  }
  return fmt::format("Move the model and each batch with .to(\"{}\").{}", type,
                     device_kind(type) == DeviceKind::mps
                         ? " torch.cuda.is_available() is False on a Mac, so a test of that alone picks the CPU."
                         : "");
}

}  // namespace

Findings gpu_unused(const RuleInput& input) {
  if (!input.on_cpu() || input.step.count == 0) return {};
  const std::string& available = input.rank.device.available;
  const bool usable = is_known_gpu(device_kind(available));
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
