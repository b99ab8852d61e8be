#include "analysis/rules/slow_code.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/operator_loops.h"
#include "analysis/rules/own_work.h"
#include "base/files.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// Such a function does many unrelated things.
bool is_main_line(const RuleInput& input, const Location& location) {
  return location.file.empty() || location.function == "forward" || location.function == "training_step" ||
         is_in_step_function(input, location);
}

// A helper's time belongs to the function that calls it.
const Location& owner_of(const RuleInput& input, const HostLine& line) {
  const bool is_helper = !is_main_line(input, line.location()) && !is_main_line(input, line.stack->caller);
  return is_helper ? line.stack->caller : line.location();
}

bool belong_together(const RuleInput& input, const HostLine& a, const HostLine& b) {
  constexpr int kNearbyLines = 3;
  if (a.work == HostWork::queued || b.work == HostWork::queued) return a.work == b.work;
  const Stack &first = *a.stack, &second = *b.stack;
  // An environment's wrappers all have a step().
  if (!first.role.empty() || !second.role.empty())
    return first.role == second.role && (first.part == second.part || first.role == "environment");
  const Location &here = owner_of(input, a), &there = owner_of(input, b);
  if (here.file != there.file || here.function != there.function) return false;
  return !is_main_line(input, here) || std::abs(int64_t{here.line} - there.line) <= kNearbyLines;
}

std::string role_words(const Stack& stack) {
  if (stack.role == "dataset") return fmt::format("the Dataset's `{}`", stack.part);
  if (stack.role == "environment") return fmt::format("the environment's `{}`", stack.part);
  if (!stack.role.empty()) return fmt::format("the {} `{}`", stack.role, stack.part);
  const std::string& function = stack.location.function;
  return function.empty() || function.starts_with('<') ? "" : fmt::format("`{}`", function);
}

}  // namespace

std::vector<SlowCode> group_lines(const RuleInput& input, const std::vector<const HostLine*>& lines) {
  constexpr size_t kMostGroups = 16, kMostLines = 128;
  std::vector<SlowCode> groups;
  for (const HostLine* line : std::span(lines).first(std::min(lines.size(), kMostLines))) {
    // One long pause is no part of what its neighbours do in every step.
    if (line->steps == 1 && line->samples >= kFewestSightings) continue;
    auto group = std::find_if(groups.begin(), groups.end(),
                              [&](const SlowCode& code) { return belong_together(input, *code.costliest, *line); });
    if (group == groups.end() && groups.size() == kMostGroups) continue;
    if (group == groups.end()) group = groups.insert(group, {.costliest = line});
    group->time += line->time;
    if (is_same_line(line->location(), group->costliest->location())) group->time_on_line += line->time;
    group->samples += line->samples;
    group->steps = std::max(group->steps, line->steps);
  }
  std::stable_sort(groups.begin(), groups.end(), [](const SlowCode& a, const SlowCode& b) { return a.time > b.time; });
  return groups;
}

std::string subject_words(const SlowCode& code) {
  constexpr double kNearlyAlone = 0.85;
  const std::string place = role_words(*code.costliest->stack);
  if (code.time_on_line >= kNearlyAlone * code.time) return place.empty() ? "This line" : "This line in " + place;
  return place.empty() ? "The code around this line" : "The code of " + place + ", most of all this line,";
}

std::string work_sentence(const RuleInput& input, const SlowCode& code) {
  const HostLine& line = *code.costliest;
  if (line.work == HostWork::waiting) {
    return line.callee.empty() ? " It computes nothing in that time: it sleeps, or waits for something outside Python."
                               : fmt::format(" It computes nothing in that time: it waits in `{}`.", line.callee);
  }
  if (!line.callee.empty()) return fmt::format(" The time goes to `{}`.", line.callee);
  if (line.work == HostWork::python) return " The time goes to Python code, not to PyTorch's operators.";
  if (line.work == HostWork::library) return " The time seems to go to NumPy or a library like it.";
  if (input.on_gpu())
    return " That is too long for launching kernels: it probably computes on the CPU, or waits for the GPU.";
  return " The time goes to operations on tensors or arrays outside the model, more than the backward pass takes.";
}

void name_dataset_line(const RuleInput& input, Finding& finding) {
  const HostTime host(input, {});
  std::vector<const HostLine*> lines;
  for (const HostLine& line : host.lines()) {
    if (line.phase() == Phase::data && line.stack->role == "dataset" && line.work != HostWork::queued)
      lines.push_back(&line);
  }
  const std::vector<SlowCode> groups = group_lines(input, lines);
  if (groups.empty() || groups[0].samples < kFewestSightings || 2 * groups[0].time < input.step.phase[Phase::data])
    return;
  const SlowCode& code = groups[0];
  const HostLine& line = *code.costliest;
  const std::string share = format_share(code.time_on_line / input.step.phase[Phase::data]);
  const bool is_avoidable = line.work == HostWork::python || line.work == HostWork::library;
  if (!is_avoidable || 2 * code.time_on_line < input.step.phase[Phase::data]) {
    finding.evidence +=
        fmt::format(" Its costliest line is {}:{} in {}, with {} of that time{}.",
                    fs::path(line.location().file).filename().string(), line.location().line, role_words(*line.stack),
                    share, line.callee.empty() ? "" : fmt::format(", in `{}`", line.callee));
    return;
  }
  finding.location = line.location();
  finding.evidence += fmt::format(" This line in {} takes {} of that time.{}", role_words(*line.stack), share,
                                  work_sentence(input, code));
  constexpr std::string_view kPrepare = "do this line's work once, ahead of training, and keep the result";
  const std::optional<Finding> cured = time_finding(input, recoverable(input, code.time_on_line));
  if (cured && cured->expected_speedup >= finding.expected_speedup) {
    finding.expected_speedup = cured->expected_speedup;
    finding.advice = fmt::format("If you can, {}.\nOtherwise: {}", kPrepare, finding.advice);
  } else {
    finding.advice += fmt::format(" Or {}.", kPrepare);
  }
}

}  // namespace torchpulse::rules
