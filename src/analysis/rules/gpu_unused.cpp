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

// The run holds the release of the kernel. Darwin 20 is macOS 11, and with Darwin 25 macOS went from 15 to 26.
std::optional<Release> macos_of(const RunInfo& info) {
  const auto darwin = parse_release(info.system_version);
  if (info.system != "macos" || !darwin || darwin->first < 20) return std::nullopt;
  return Release{darwin->first + (darwin->first < 25 ? -9 : 1), darwin->second};
}

// Empty unless this PyTorch needs a newer macOS for the GPU.
std::string newer_macos_advice(const RuleInput& input) {
  const auto macos = macos_of(input.info);
  const auto torch = input.backend.torch;
  // Darwin's second number is not always macOS's.
  if (!macos || !torch || macos->first >= oldest_macos_for(*torch).first) return "";
  const auto beyond = first_torch_beyond(*macos);
  return fmt::format("PyTorch {} needs macOS {} or later for the GPU, and this is macOS {}. Update macOS{}.",
                     torch->text(), oldest_macos_for(*torch).first, macos->first,
                     beyond ? fmt::format(", or run: pip install 'torch<{}'", beyond->text()) : "");
}

}  // namespace

Findings gpu_unused(const RuleInput& input) {
  if (!input.on_cpu() || input.step.count == 0) return {};
  const std::string& available = input.rank.device.available;
  const std::string too_old = newer_macos_advice(input);
  const bool usable = is_known_gpu(device_kind(available)) && too_old.empty();
  if (!usable && input.info.gpu_names.empty()) return {};

  const std::string gpu = input.info.gpu_names.empty() ? available : input.info.gpu_names.front();
  Finding finding{.severity = Severity::warning, .location = location_of(input.model), .weight = 0.95};
  finding.evidence = fmt::format("The model runs on the CPU, though this machine has a GPU ({}){}.", gpu,
                                 usable ? "" : ": this PyTorch cannot use it");
  finding.advice = usable ? move_to_gpu(input) : "`torchpulse doctor` says why, and what to install or unset.";
  if (!too_old.empty()) finding.advice = too_old + " `torchpulse doctor` checks the rest.";
  const double computing = input.step.time - input.step.phase[Phase::data] - input.step.phase[Phase::checkpoint];
  if (computing < kTooSmallForGpu) {
    finding.severity = Severity::info;
    finding.advice = fmt::format("With {} of work a step the CPU is likely the faster choice. For a larger model: {}",
                                 format_duration(computing), finding.advice);
  }
  return {finding};
}

}  // namespace torchpulse::rules
