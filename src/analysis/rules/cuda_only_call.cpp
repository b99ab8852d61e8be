#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/rules.h"

namespace torchpulse::rules {
namespace {

struct Habit {
  Severity severity = Severity::warning;
  std::string effect, remedy;
};

Habit autocast_habit(const RuleInput& input) {
  const char* effect = "does nothing without CUDA: the model stays in float32";
  if (input.on_mps() && !input.backend.supports(Feature::autocast)) {
    return {Severity::warning, effect,
            fmt::format("Use torch.autocast(device.type), which needs PyTorch {} or later on MPS.",
                        first_torch_with(Feature::autocast, DeviceKind::mps)->text())};
  }
  return {Severity::warning, effect,
          "Use torch.autocast(device.type), and let `torchpulse tune` measure whether it is faster on this machine."};
}

Habit scaler_habit(const RuleInput& input) {
  const char* effect = "is disabled without CUDA: it scales nothing";
  if (input.backend.supports(Feature::grad_scaler_for_half))
    return {Severity::warning, effect, "Use torch.amp.GradScaler(device.type), or bfloat16, which needs no scaler."};
  return {Severity::warning, effect,
          "Pass enabled=device.type == \"cuda\", and use bfloat16 elsewhere: it needs no scaler."};
}

bool is_float32_guard(const std::string& call) { return call.ends_with("enabled=False)"); }

Habit cuda_habit(const RuleInput& input, const std::string& call) {
  if (is_float32_guard(call)) {
    return {Severity::warning,
            "switches off only CUDA's autocast: this region stays in half precision wherever this device's is on",
            "Use torch.autocast(x.device.type, enabled=False), with a tensor of that region as x."};
  }
  if (contains_any(call, {"autocast"})) return autocast_habit(input);
  if (contains_any(call, {"GradScaler"})) return scaler_habit(input);
  if (contains_any(call, {"empty_cache"})) {
    const char* remedy = input.on_mps()   ? "Use torch.mps.empty_cache()."
                         : input.on_cpu() ? "The CPU has no such cache; remove the call."
                                          : "Use this device's own call, if it has one.";
    return {Severity::info, "does nothing without CUDA", remedy};
  }
  if (!input.on_cpu() && !input.on_mps())
    return {Severity::warning, "can only report 0 without CUDA", "Use this device's own counters."};
  return {Severity::warning, "can only report 0 without CUDA",
          fmt::format("Use torchpulse.memory(), which works on every device{}.",
                      input.on_mps() ? ", or torch.mps.current_allocated_memory() and driver_allocated_memory()" : "")};
}

std::optional<Finding> failed_for_lack_of_cuda(const std::optional<ExceptionNote>& error) {
  if (!error || !error->message ||
      !contains_any(*error->message, {"not compiled with CUDA enabled", "Found no NVIDIA driver",
                                      "No CUDA GPUs are available", "deserialize object on a CUDA device"}))
    return std::nullopt;
  return Finding{.severity = Severity::critical,
                 .location = error->location,
                 .evidence = "The run failed because this line needs CUDA, which this machine or this PyTorch lacks.",
                 .advice =
                     "Pick the device once, with device = torchpulse.device(), and use .to(device) and "
                     "map_location=device in place of .cuda() and \"cuda\".",
                 .weight = 1};
}

bool same_line(const NoteOrigin& a, const NoteOrigin& b) {
  return a.location && b.location && a.location->line == b.location->line && a.location->file == b.location->file;
}

}  // namespace

Findings cuda_only_call(const RuleInput& input) {
  if (input.on_cuda()) return {};
  Findings findings;
  if (const auto failure = failed_for_lack_of_cuda(last_note<ExceptionNote>(input.rank))) findings.push_back(*failure);
  const auto notes = notes_of<CudaOnlyCallNote>(input.rank);
  for (auto note = notes.begin(); note != notes.end(); ++note) {
    const auto on_its_line = [&](const NoteOrigin& earlier) { return same_line(earlier, *note); };
    if (!note->call || std::any_of(notes.begin(), note, on_its_line)) continue;
    const std::string& call = *note->call;
    // With `enabled=use_amp` the line is a switch for CUDA, and guards nothing.
    if (is_float32_guard(call) && !(note->location && contains_any(note->location->source(), {"False"}))) continue;
    const Habit habit = cuda_habit(input, call);
    findings.push_back({.severity = habit.severity,
                        .location = note->location,
                        .evidence = fmt::format("{} {}.", call, habit.effect),
                        .advice = habit.remedy,
                        .weight = 0.3});
  }
  return findings;
}

}  // namespace torchpulse::rules
