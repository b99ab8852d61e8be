#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/wording.h"
#include "base/text.h"
#include "check/check.h"
#include "present/terminal/screens.h"

namespace torchpulse::check {
namespace {

using rules::counted;

std::string line_heading(const std::optional<SourceLine>& location, const Terminal& terminal) {
  if (!location) return terminal.paint(Ink::bold, "Outside your own code") + '\n';
  const std::string place = printable(fmt::format("{}:{}", location->file, location->line));
  const std::string source = clip(printable(location->text), std::max(terminal.columns - display_width(place) - 2, 20));
  return fmt::format("{}  {}\n", terminal.paint(Ink::bold, place), terminal.paint(Ink::dim, source));
}

std::string check_verdict(const CheckResult& result) {
  const auto failures = std::count_if(result.problems.begin(), result.problems.end(),
                                      [](const Problem& problem) { return problem.fails; });
  if (result.against_cpu) {
    const std::string scope =
        fmt::format("Compared {} on {} and on the CPU", counted(result.examined, "layer"), result.device);
    if (result.ready()) return scope + ": outputs and gradients agree.";
    if (failures == 0 || result.problems.front().id != "wrong-result") return scope + ", and could not finish.";
    return fmt::format("{}. The first that disagrees is {}.", scope, result.problems.front().op);
  }
  const char* verdict = result.complete ? "Nothing would fail on a Mac" : "Not checked to the end";
  if (failures > 0) verdict = "Not ready for a Mac's GPU";
  const auto warnings = static_cast<int64_t>(result.problems.size()) - failures;
  return fmt::format(
      "{} under PyTorch {}: {}, {} in {}{}.", verdict, result.torch_version,
      result.problems.empty() ? "no problems" : counted(failures, "failure") + ", " + counted(warnings, "warning"),
      counted(result.examined, "operator"), result.steps ? counted(result.steps, "step") : "one pass",
      result.complete ? "" : ", ended early");
}

}  // namespace

std::string check_screen(const CheckResult& result, const Terminal& terminal) {
  std::string screen, last_heading;
  for (const Problem& problem : result.problems) {
    const std::string heading = line_heading(problem.location, terminal);
    if (heading != last_heading) screen += (screen.empty() ? "" : "\n") + heading;
    last_heading = heading;
    screen += hanging(problem.detail, 8, terminal,
                      problem.fails ? terminal.paint(Ink::red, "  FAIL  ") : terminal.paint(Ink::yellow, "  warn  "));
    screen += hanging(problem.advice, 11, terminal, "        -> ");
  }
  if (!screen.empty()) screen += '\n';
  for (const std::string& note : result.notes) screen += hanging(note, 6, terminal, "Note: ");
  return screen + hanging(check_verdict(result), 0, terminal);
}

}  // namespace torchpulse::check
