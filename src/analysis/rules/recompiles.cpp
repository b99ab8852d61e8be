#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/text.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// One recompilation for a size that varies and one for evaluation are usual.
constexpr size_t kFewestCompilingSteps = 3;
constexpr double kCompilingShare = 0.1;
constexpr size_t kNearRecompileLimit = 7;  // after 8 compilations PyTorch gives up on a function

}  // namespace

Findings recompiles(const RuleInput& input) {
  if (input.rank.steps.empty()) return {};
  std::set<int64_t> steps;
  std::set<std::string> functions;
  double time = 0;
  int64_t since_ns = input.rank.steps.front().end_ns();
  std::optional<CompileNote> example;
  for (const CompileNote& note : notes_of<CompileNote>(input.rank)) {
    const Location place = note.location.value_or(Location{});
    const bool is_first = functions.insert(fmt::format("{}:{}:{}", place.file, place.line, place.function)).second;
    if (is_first || note.step < 1 || !note.duration_ns) continue;
    steps.insert(note.step);
    time += static_cast<double>(*note.duration_ns);
    if (note.step < input.rank.first_step) since_ns = std::min(since_ns, note.time_ns);
    if (!example || note.reason) example = note;
  }
  const double span = std::max({static_cast<double>(input.rank.steps.back().end_ns() - since_ns), time, 1.0});
  const double share = std::min(time / span, 0.99);
  const bool costly = share >= kCompilingShare;
  if (steps.size() < (costly ? kFewestCompilingSteps : kNearRecompileLimit)) return {};

  Finding finding{
      .severity = costly ? Severity::warning : Severity::info, .location = example->location, .weight = share};
  if (costly) finding.expected_speedup = 1 / (1 - share);
  finding.evidence =
      fmt::format("torch.compile compiled again in {} after the first, which took {}, {} of the run.",
                  counted(static_cast<double>(steps.size()), "step"), format_duration(time), format_share(share));
  const std::string reason = example->reason.value_or("");
  if (!reason.empty()) finding.evidence += fmt::format(" The last reason: {}.", clip(printable(reason), 200));
  finding.advice = contains_any(reason, {"size", "shape", "stride"})
                       ? "Pad the inputs to a few fixed sizes, or pass dynamic=True to torch.compile."
                       : "Pass values that change as tensors, not as Python numbers, and pad inputs to a few fixed "
                         "sizes. TORCH_LOGS=recompiles prints the reason for each.";
  return {finding};
}

}  // namespace torchpulse::rules
