#include <fmt/format.h>

#include <cstdlib>

#include "analysis/rules/growth.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/text.h"
#include "base/units.h"
#include "knowledge/shortage.h"

namespace torchpulse::rules {
namespace {

Shortage shortage_of(const std::optional<ExceptionNote>& error) {
  return error ? shortage_in(error->type.value_or("") + ": " + error->message.value_or("")) : Shortage::none;
}

// The size that follows `lead` in PyTorch's message, as it is written there.
std::string size_after(const std::string& message, std::string_view lead) {
  const size_t start = message.find(lead);
  if (start == std::string::npos) return "";
  const std::vector<std::string> words = split(message.substr(start + lead.size(), 40), ' ');
  if (words.size() < 2) return "";
  const std::string unit = words[1].substr(0, words[1].find_first_of(".,\n"));
  if (unit == "bytes") return format_bytes(std::strtod(words[0].c_str(), nullptr));
  return printable(words[0] + " " + unit);
}

std::string failure_sentence(const RuleInput& input, Shortage shortage, const std::optional<ExceptionNote>& error) {
  const int64_t steps = input.rank.step_count();
  const std::string when =
      steps == 0 ? "before the first step was done" : "after " + counted(static_cast<double>(steps), "step");
  // A Mac does not say why it killed a process.
  if (!error && input.info.system == "macos")
    return fmt::format("The process was killed {} while the Mac was short of memory, most likely by macOS.", when);
  if (!error) return fmt::format("The system ran out of memory and killed the process {}.", when);
  if (shortage == Shortage::worker)
    return fmt::format("A DataLoader worker was killed {}, most likely for lack of memory or of shared memory.", when);
  std::string asked;
  for (const auto lead : {"ried to allocate ", "Invalid buffer size: ", "Unable to allocate "}) {
    if (asked.empty()) asked = size_after(error->message.value_or(""), lead);
  }
  return fmt::format("{} ran out of memory {}{}.", shortage == Shortage::device ? "The GPU" : "The machine", when,
                     asked.empty() ? "" : ", when asked for " + asked);
}

std::string peak_sentence(const RuleInput& input, bool device) {
  const auto peak = device ? input.summary.peak_allocated_bytes : input.summary.peak_process_bytes;
  const auto limit = device ? input.rank.device.memory_limit_bytes : input.info.host_memory_bytes;
  if (!peak || !limit) return "";
  return fmt::format(" {} last seen to peak at {}{} {}.", device ? "Tensors were" : "The process was",
                     format_bytes(*peak), device && input.on_mps() ? "; Metal recommends at most" : ", of",
                     format_bytes(*limit));
}

// Adds the likeliest cause, with its remedy.
void explain_shortage(const RuleInput& input, bool device, Finding& finding) {
  const MemoryCounter counter = device ? &MemorySample::allocated_bytes : &MemorySample::process_bytes;
  if (const auto growth = growth_behind_shortage(input, counter)) {
    finding.evidence += fmt::format(" Memory had been growing by {} a step.", format_bytes(growth->bytes_per_step));
    finding.advice = kStopTheGrowth;
    return;
  }
  finding.advice = !device && input.on_cuda() ? "Keep less data on the host, and use fewer DataLoader workers."
                                              : use_less_memory(input);
  if (device && input.on_mps())
    finding.advice += " Do not lift the limit with PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0: the Mac would swap or freeze.";
  if (!device || !input.on_cuda()) return;
  int64_t others = 0;
  for (const SensorSample& sample : input.rank.sensors) others = sample.gpu_others_memory_bytes.value_or(others);
  if (others > 0 && 10 * others >= input.rank.device.memory_limit_bytes.value_or(0)) {
    finding.evidence += fmt::format(" Other processes held {} of the GPU.", format_bytes(others));
    finding.advice = "Free the GPU of other processes (`torchpulse top` lists them). " + finding.advice;
  }
}

}  // namespace

Findings out_of_memory(const RuleInput& input) {
  const auto error = last_note<ExceptionNote>(input.rank);
  Shortage shortage = shortage_of(error);
  if (shortage == Shortage::none) {
    // A rank that raised an error was not the one that was killed.
    if (error || !input.info.oom_killed) return {};
    shortage = Shortage::host;
  }
  Finding finding{.severity = Severity::critical, .location = location_of(error), .weight = 1};
  finding.evidence = failure_sentence(input, shortage, error);
  if (shortage == Shortage::worker) {
    finding.advice = "Use fewer workers or a lower prefetch_factor. In a container, raise its --shm-size.";
  } else {
    finding.evidence += peak_sentence(input, shortage == Shortage::device);
    explain_shortage(input, shortage == Shortage::device, finding);
  }
  return {finding};
}

}  // namespace torchpulse::rules
