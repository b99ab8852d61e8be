#include "analysis/rules/cpu_fallback.h"

#include <fmt/format.h>

#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/text.h"

namespace torchpulse::rules {
namespace {

constexpr const char* kFindMissingKernels =
    " A newer PyTorch may have the kernel; `torchpulse check` lists all that a script lacks.";

std::optional<Finding> missing_kernel(const std::optional<ExceptionNote>& error) {
  const std::string message = error ? error->message.value_or("") : "";
  if (!contains_any(message, {"is not currently implemented for the MPS device"})) return std::nullopt;
  const std::vector<std::string> quoted = split(message, '\'');
  return Finding{
      .severity = Severity::critical,
      .location = error->location,
      .evidence =
          fmt::format("The run failed because {} has no MPS kernel.", quoted.size() > 2 ? quoted[1] : "an operator"),
      .advice = std::string("Set PYTORCH_ENABLE_MPS_FALLBACK=1 before Python starts, to run it on the CPU.") +
                kFindMissingKernels,
      .weight = 1};
}

std::string fallback_frequency(const CpuFallbackNote& note) {
  if (!recurs(note)) return "";
  const double calls = static_cast<double>(*note.calls) / static_cast<double>(*note.steps);
  return calls < 1.5 ? " in every step" : " " + counted(calls, "time") + " a step";
}

}  // namespace

bool recurs(const CpuFallbackNote& note) { return note.calls && note.steps > 0 && 2 * *note.calls >= *note.steps; }

Findings cpu_fallback(const RuleInput& input) {
  Findings findings;
  if (const auto failure = missing_kernel(last_note<ExceptionNote>(input.rank))) findings.push_back(*failure);
  for (const CpuFallbackNote& note : notes_of<CpuFallbackNote>(input.rank)) {
    const std::string often = fallback_frequency(note);
    findings.push_back(
        {.severity = often.empty() ? Severity::info : Severity::warning,
         .location = note.location,
         .evidence =
             fmt::format("{} has no MPS kernel and runs on the CPU{}. Each call waits for the GPU and copies its "
                         "tensors there and back.",
                         note.op.value_or("An operator"), often),
         .advice = std::string("Use another operator, or call it once on a whole batch.") + kFindMissingKernels,
         .weight = kFallbackWeight});
  }
  return findings;
}

}  // namespace torchpulse::rules
