#include <fmt/format.h>

#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/text.h"
#include "base/units.h"
#include "knowledge/shortage.h"

namespace torchpulse::rules {
namespace {

struct MetalFault {
  std::string cause, remedy;
};

MetalFault metal_fault(const RuleInput& input, const std::string& message) {
  const std::string shorter_work = fmt::format("Lower {} or the size of the inputs", batch_size_option(input));
  if (contains_any(message, {"Impacting Interactivity"})) {
    return {"macOS stopped the GPU's work because it held up the display",
            shorter_work +
                ", so that each operation is shorter. Users report that it also helps to let the display "
                "sleep, and to close other programs that use the GPU."};
  }
  if (contains_any(message, {"GPU Hang", "GPU Timeout"})) {
    return {"macOS stopped the GPU's work because it did not end in time",
            shorter_work + ". If it fails at the same place again, a kernel may hang: try a newer PyTorch."};
  }
  if (contains_any(message, {"victim of GPU error"})) {
    return {"macOS reset the GPU after an error in other work, perhaps another program's",
            "Stop other programs that use the GPU (`torchpulse top` lists them), and run it again."};
  }
  return {"Metal reported an error",
          "Run it again with no other program on the GPU. If the error returns, try a newer PyTorch."};
}

// Before 2.15 PyTorch raises nothing for a buffer that failed, and goes on with whatever its tensors hold.
Findings unraised_failure(const RuleInput& input) {
  const auto buffer = last_note<FailedBufferNote>(input.rank);
  if (!buffer) return {};
  constexpr int64_t kTimeout = 2, kOutOfMemory = 8;  // of MTLCommandBufferError
  const MetalFault fault = buffer->code == kOutOfMemory
                               ? MetalFault{"Metal had too little memory for the GPU's work", use_less_memory(input)}
                               : metal_fault(input, buffer->code == kTimeout ? "GPU Timeout" : "");
  return {
      {.severity = Severity::critical,
       .evidence = fmt::format("{}: a command buffer failed at step {} or shortly before (code {}). PyTorch raised no "
                               "error, so results from then on may be wrong.",
                               fault.cause, format_count(buffer->step), buffer->code.value_or(0)),
       .advice = fault.remedy,
       .weight = 1}};
}

}  // namespace

Findings gpu_error(const RuleInput& input) {
  const auto error = last_note<ExceptionNote>(input.rank);
  const std::string message = error ? error->message.value_or("") : "";
  if (shortage_in(message) != Shortage::none) return {};
  if (!contains_any(message, {"MPS command buffer execution failed"})) return unraised_failure(input);
  const MetalFault fault = metal_fault(input, message);
  return {{.severity = Severity::critical,
           .location = location_of(error),
           .evidence = fmt::format("{}, after {} (\"{}\"). The error is raised at the next wait for the GPU, so its "
                                   "cause may lie before this line.",
                                   fault.cause, counted(static_cast<double>(input.rank.step_count()), "step"),
                                   clip(printable(split(message, '\n').front()), 200)),
           .advice = fault.remedy,
           .weight = 1}};
}

}  // namespace torchpulse::rules
