#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr double kMostBusyWhileLaunching = 0.5;
constexpr double kSlowLine = 2 * kMillisecond;  // a quicker one may only be launching kernels
constexpr int64_t kTinyTensorBytes = 4 * kMiB;
constexpr int64_t kTinyReserveBytes = 32 * kMiB;
constexpr int64_t kTinyModelParameters = 50'000;
constexpr int64_t kTinyModelBytes = 96 * kMiB;  // cuBLAS's workspaces alone take 64 MiB

// All of them fit in a CPU's cache, where an operation takes less time than launching a kernel does.
bool tensors_are_tiny(const RuleInput& input) {
  const auto peak = input.summary.peak_allocated_bytes;
  // Older releases have no peak counter on MPS; only what stays reserved shows a step's activations.
  return peak > 0 && peak <= kTinyTensorBytes && input.summary.peak_reserved_bytes.value_or(0) <= kTinyReserveBytes;
}

bool cpu_would_be_faster(const RuleInput& input) {
  if (tensors_are_tiny(input)) return true;
  const auto peak = input.summary.peak_allocated_bytes;
  if (!input.model || !input.model->parameters || !input.on_cuda() || !peak) return false;
  return *input.model->parameters <= kTinyModelParameters && input.model->has_conv.is_false() &&
         *peak <= kTinyModelBytes;
}

std::string kernel_sentence(const Rank& rank) {
  double kernels = 0, steps = 0, busy = 0;
  for (const KernelWindow& window : rank.windows) {
    kernels += static_cast<double>(window.kernel_count);
    steps += static_cast<double>(window.steps);
    busy += static_cast<double>(window.busy_ns);
  }
  if (kernels <= 0 || steps <= 0) return "";
  return fmt::format(" A step has {} of {} on average.", counted(kernels / steps, "kernel"),
                     format_duration(busy / kernels));
}

std::string launch_advice(const RuleInput& input) {
  if (cpu_would_be_faster(input)) {
    return fmt::format("This work is too small for a GPU: the CPU would be faster. Use {}.",
                       input.framework == Framework::trainer      ? "use_cpu=True in TrainingArguments"
                       : input.framework == Framework::lightning  ? "Trainer(accelerator=\"cpu\")"
                       : input.framework == Framework::accelerate ? "Accelerator(cpu=True)"
                                                                  : "device=\"cpu\"");
  }
  std::string advice = fmt::format("Raise {}", batch_size_option(input));
  if (input.summary.batch_size) advice += fmt::format(" from {}", format_count(*input.summary.batch_size));
  advice += ": a step will take little longer until the GPU is full (`torchpulse tune --batch` finds the size).";
  const auto optimizer = last_note<OptimizerNote>(input.rank);
  const std::string name = optimizer ? optimizer->class_name.value_or("") : "";
  const bool can_fuse = (name == "Adam" || name == "AdamW") && (input.on_cuda() || input.torch_at_least(2, 5));
  // A recipe's settings have been measured, and do not show in the notes.
  if (can_fuse && optimizer->fused.is_false() && !input.info.settings.contains("fused_optimizer")) {
    advice += input.framework == Framework::trainer ? " Set optim=\"adamw_torch_fused\"."
                                                    : fmt::format(" Pass fused=True to {}.", name);
  }
  // On MPS torch.compile has been measured to slow training down.
  const bool eager = input.model && input.model->compiled.is_false() && !input.info.settings.contains("compile");
  if (input.on_cuda() && eager) {
    advice += input.framework == Framework::trainer
                  ? " torch_compile_mode=\"reduce-overhead\" launches many kernels at once."
                  : " torch.compile(model, mode=\"reduce-overhead\") launches many kernels at once.";
  }
  return advice;
}

// The line, if most of the host's time goes to one that is outside the model.
const Site* dominant_own_line(const RuleInput& input, double host_time) {
  const Site* site = input.slowest_site(Phase::other);
  if (!input.model || !site || site->calls < kFewestSightings) return nullptr;
  if (site == own_batches(input).site || site == own_saves(input).site) return nullptr;
  const double time = std::min(input.per_step(static_cast<double>(site->time_ns)), input.step.phase[Phase::other]);
  return time >= std::max(host_time / 2, kSlowLine) ? site : nullptr;
}

}  // namespace

Findings launch_bound(const RuleInput& input) {
  const MeanStep& step = input.step;
  if (!step.gpu) return {};
  // What is left of the step once the faults that other rules name are cured.
  const double host_time = step.time - step.phase[Phase::data] - step.phase[Phase::checkpoint] -
                           step.phase[Phase::communication] - own_batches(input).time - own_saves(input).time -
                           lost_to_reads(input) - lost_to_copies(input);
  // Sensors count the gaps between short kernels as work, but tiny tensors cannot keep a GPU busy.
  const double most_work = kMostBusyWhileLaunching * host_time;
  const bool overstated = input.summary.gpu_source == "sensors" && *step.gpu > most_work && tensors_are_tiny(input);
  if (*step.gpu > most_work && !overstated) return {};
  auto finding = time_finding(input, host_time - std::min(*step.gpu, most_work));
  if (!finding) return {};

  const std::string busy = overstated
                               ? "The GPU's tensors take only " + format_bytes(input.summary.peak_allocated_bytes)
                               : "The GPU works only " + share_of_step(input, *step.gpu);
  if (const Site* site = dominant_own_line(input, host_time)) {
    const double time = input.per_step(static_cast<double>(site->time_ns));
    finding->expected_speedup = step.time / (step.time - std::min(recoverable(input, time), 0.99 * step.time));
    finding->location = location_of(site);
    finding->evidence =
        fmt::format("{}: it waits while this line runs on the host, for about {} a step.", busy, format_duration(time));
    finding->advice =
        "Take this work off the training thread or do it less often. If it makes batches, move it into a "
        "Dataset behind a DataLoader with workers.";
    return {*finding};
  }
  // The gain depends on the batch that the user picks, or on a CPU that was not measured.
  finding->expected_speedup.reset();
  for (const Phase phase : {Phase::forward, Phase::other, Phase::sync}) {
    if (!finding->location) finding->location = location_of(input.slowest_site(phase));
  }
  finding->evidence = fmt::format("{}: it finishes each operation before Python launches the next.{}", busy,
                                  kernel_sentence(input.rank));
  finding->advice = launch_advice(input);
  return {*finding};
}

}  // namespace torchpulse::rules
