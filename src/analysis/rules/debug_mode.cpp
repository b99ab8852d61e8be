#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/kernel_mix.h"
#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/span_notes.h"
#include "analysis/rules/wording.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// A switch that is on is worth a note even where it costs little.
Finding estimated_switch_finding(const RuleInput& input, double lost) {
  return time_finding(input, recoverable(input, lost)).value_or(Finding());
}

std::optional<Finding> anomaly_detection(const RuleInput& input) {
  // To test the gradients of one operator, which has about one and a half, for NaN.
  constexpr double kCheckOnCpu = 30 * kMicrosecond, kChecksOfAnOperator = 1.5;
  // Only the making of a stack's text is timed. Storing and freeing it takes about a quarter as long again.
  constexpr double kWholeCostOfAStack = 1.25;
  const auto note = switched_on(input, "anomaly");
  if (!note || !input.trains()) return std::nullopt;
  const HiddenCost stacks = hidden_cost(input, "anomaly-stack");
  const double check = kCheckOnCpu + (input.on_gpu() ? kChecksOfAnOperator * round_trip(input) : 0);
  const double checks = std::min(stacks.calls * check, 0.9 * input.step.phase[Phase::backward]);
  const double keeping =
      std::min(kWholeCostOfAStack * stacks.time,
               std::max(stacks.time, 0.95 * (input.step.phase[Phase::forward] + input.step.phase[Phase::other])));
  // With a wait after every operator, the host no longer works while the GPU does.
  Finding finding = estimated_switch_finding(input, keeping + checks + input.step.gpu.value_or(0));
  finding.location = note->location;
  finding.evidence = fmt::format(
      "Anomaly detection is on. It keeps a Python stack for each operator, and tests each gradient for NaN{}.",
      input.on_gpu() ? ", which waits for the GPU" : "");
  if (finding.lost_share) {
    finding.evidence +=
        fmt::format(" That takes an estimated {}.", share_of_step(input, *finding.lost_share * input.step.time));
  }
  finding.advice = input.framework == Framework::lightning
                       ? "Turn it off unless you are looking for a NaN: remove detect_anomaly=True from the Trainer, "
                         "and any call of torch.autograd.set_detect_anomaly."
                       : "Turn it off unless you are looking for a NaN: torch.autograd.set_detect_anomaly(False), "
                         "and no `with torch.autograd.detect_anomaly()`.";
  return finding;
}

std::optional<Finding> blocking_launches(const RuleInput& input) {
  constexpr double kWaitForAKernel = 6 * kMicrosecond;
  const auto note = switched_on(input, "CUDA_LAUNCH_BLOCKING");
  if (!note || !input.on_cuda()) return std::nullopt;
  Finding finding{.severity = Severity::warning, .weight = 0.3};
  if (input.step.gpu)
    finding = estimated_switch_finding(
        input, *input.step.gpu + kernels_of_step(input.rank).value_or(KernelsOfStep()).count * kWaitForAKernel);
  finding.location = note->location;
  finding.evidence = "CUDA_LAUNCH_BLOCKING=1 makes Python wait for every kernel, so it and the GPU take turns.";
  if (finding.lost_share) {
    finding.evidence +=
        fmt::format(" That takes an estimated {}.", share_of_step(input, *finding.lost_share * input.step.time));
  }
  finding.advice = "Unset CUDA_LAUNCH_BLOCKING unless you are looking for the kernel behind a CUDA error.";
  return finding;
}

enum class Slows : uint8_t { python, host, cuda, mps, ranks };

// One whose cost cannot be told from the run. The names are those of _recorder/watchers/switches.py.
struct UnmeasuredSwitch {
  std::string_view name;
  Slows slows;
  std::string_view evidence, advice;
};

constexpr UnmeasuredSwitch kUnmeasuredSwitches[] = {
    {"torch-profiler", Slows::host, "PyTorch's profiler records every operator, and keeps the records in memory.",
     "Remove the profiler, or limit it to a few steps with schedule=torch.profiler.schedule(wait=5, warmup=1, "
     "active=3, repeat=1)."},
    {"python-profiler", Slows::python, "A Python profiler, such as cProfile, times every call.",
     "Run without the profiler, or enable it only for a few steps."},
    {"python-tracer", Slows::python, "A debugger or a coverage tool traces Python's calls (sys.settrace).",
     "Run without the debugger or the tracer."},
    {"tracemalloc", Slows::python, "tracemalloc records every allocation of Python's.",
     "Remove tracemalloc.start() and unset PYTHONTRACEMALLOC, unless you are looking for a leak."},
    {"PYTORCH_NO_CUDA_MEMORY_CACHING", Slows::cuda,
     "PYTORCH_NO_CUDA_MEMORY_CACHING makes every tensor get its memory from the driver.",
     "Unset PYTORCH_NO_CUDA_MEMORY_CACHING."},
    {"TORCH_DISTRIBUTED_DEBUG", Slows::ranks,
     "TORCH_DISTRIBUTED_DEBUG=DETAIL makes the ranks compare their arguments before every collective.",
     "Unset TORCH_DISTRIBUTED_DEBUG unless you are looking for a hang."},
    {"MTL_DEBUG_LAYER", Slows::mps, "MTL_DEBUG_LAYER makes Metal check every call.", "Unset MTL_DEBUG_LAYER."},
    {"MTL_SHADER_VALIDATION", Slows::mps, "MTL_SHADER_VALIDATION makes Metal check every access of a kernel.",
     "Unset MTL_SHADER_VALIDATION."},
};

// All of the step if there are no samples.
double time_in_python(const RuleInput& input) {
  double python = 0, all = 0;
  for (const Stack& stack : input.rank.stacks) {
    python += static_cast<double>(stack.python_ns);
    all += static_cast<double>(stack.python_ns + stack.native_ns + stack.blocked_ns + stack.queued_ns);
  }
  return input.step.time * (all > 0 ? python / all : 1);
}

// The part of a step that the switch can have slowed. Nothing if it has no effect on this run.
std::optional<double> time_exposed_to(const RuleInput& input, Slows slows) {
  const auto only_if = [](bool applies, double time) { return applies ? std::optional(time) : std::nullopt; };
  switch (slows) {
    case Slows::python:
      return recoverable(input, time_in_python(input));
    case Slows::host:
      return recoverable(input, input.step.time - input.step.phase[Phase::data]);
    case Slows::cuda:
      return only_if(input.on_cuda(), recoverable(input, input.step.time));
    case Slows::mps:
      return only_if(input.on_mps(), input.step.time);
    case Slows::ranks:
      return only_if(input.rank.world_size > 1, recoverable(input, input.step.time));
  }
  return std::nullopt;
}

std::optional<Finding> unmeasured_switch(const RuleInput& input, const UnmeasuredSwitch& kind) {
  // A shorter run is probably meant to be profiled.
  constexpr int64_t kStepsOfARealRun = 20;
  constexpr double kWarningExposure = 0.25;
  const auto note = switched_on(input, kind.name);
  const auto exposed = note ? time_exposed_to(input, kind.slows) : std::nullopt;
  if (!note || !exposed || input.step.time <= 0) return std::nullopt;
  const double share = *exposed / input.step.time;
  const bool serious = share >= kWarningExposure && input.step.count >= kStepsOfARealRun;
  return Finding{.severity = serious ? Severity::warning : Severity::info,
                 .location = note->location,
                 .evidence = fmt::format("{} It is on for most of the run, and {}; the run does not show by how much.",
                                         kind.evidence, serious ? "probably slows it" : "may slow it"),
                 .advice = std::string(kind.advice),
                 .weight = 0.9 * share};
}

}  // namespace

Findings debug_mode(const RuleInput& input) {
  Findings findings;
  if (const auto finding = anomaly_detection(input)) findings.push_back(*finding);
  if (const auto finding = blocking_launches(input)) findings.push_back(*finding);
  for (const UnmeasuredSwitch& kind : kUnmeasuredSwitches) {
    if (const auto finding = unmeasured_switch(input, kind)) findings.push_back(*finding);
  }
  return findings;
}

}  // namespace torchpulse::rules
