#include "analysis/rules/operator_loops.h"

#include <algorithm>
#include <map>

namespace torchpulse::rules {
namespace {

// A backward pass takes up to so many times as long as the forward pass that it undoes.
constexpr double kMostBackwardToForward = 2;

bool drives_steps(const RuleInput& input, const Site& site) {
  if (input.trains()) return site.call == "backward" || site.call == "step";
  return site.phase == (input.rank.source == StepSource::forward ? Phase::forward : Phase::sync) &&
         site.call != "sampled";
}

// It is the innermost loop around the backward pass too.
bool is_training_loop(const RuleInput& input, const Location& location) {
  if (loop_start(location).line != location.loop_line) return false;
  const auto& sites = input.rank.sites;
  return std::any_of(sites.begin(), sites.end(), [&](const Site& site) {
    return drives_steps(input, site) && site.location.file == location.file &&
           site.location.loop_line == location.loop_line;
  });
}

LoopOver inner_loop_over(const RuleInput& input, const Location& location) {
  const LoopOver over = loop_over(location);
  return over == LoopOver::nothing || is_training_loop(input, location) ? LoopOver::nothing : over;
}

// The line or its caller, whichever is in such a loop; null if neither is.
const Location* place_in_loop(const RuleInput& input, const Stack& stack) {
  const Location* found = nullptr;
  // A caller of the function that makes the backward pass is in the training loop.
  const bool has_caller = !is_in_step_function(input, stack.location);
  for (const Location* place : {&stack.location, has_caller ? &stack.caller : nullptr}) {
    const LoopOver over = place ? inner_loop_over(input, *place) : LoopOver::nothing;
    if (over == LoopOver::samples) return place;
    if (over == LoopOver::unknown && !found) found = place;
  }
  return found;
}

double reading_in(const RuleInput& input, const Location& start) {
  double total = 0;
  for (const Site& site : input.rank.sites) {
    if (site.phase == Phase::sync && is_same_line(loop_start(site.location), start))
      total += static_cast<double>(site.time_ns);
  }
  return std::min(input.per_step(total), input.step.phase[Phase::sync]);
}

}  // namespace

std::optional<OperatorLoop> costliest_operator_loop(const RuleInput& input, const HostTime& host) {
  std::map<std::pair<std::string, int>, OperatorLoop> loops;
  for (const HostLine& line : host.lines()) {
    const bool is_in_pass = line.phase() == Phase::forward || line.phase() == Phase::other;
    const bool is_small_work = line.work == HostWork::operators || line.work == HostWork::python;
    const Location* place = is_in_pass && is_small_work ? place_in_loop(input, *line.stack) : nullptr;
    if (!place || line.stack->in_library) continue;
    const Location start = loop_start(*place);
    OperatorLoop& loop = loops.try_emplace({start.file, start.line}, OperatorLoop{.start = start}).first->second;
    if (loop_over(*place) == LoopOver::samples) loop.over = LoopOver::samples;
    loop.time += line.time;
    loop.python_time += line.python_time;
    loop.samples += line.samples;
  }
  const auto is_cheaper = [](const auto& a, const auto& b) { return a.second.time < b.second.time; };
  const auto costliest = std::max_element(loops.begin(), loops.end(), is_cheaper);
  if (costliest == loops.end()) return std::nullopt;

  OperatorLoop loop = costliest->second;
  loop.reading = reading_in(input, loop.start);
  const double elsewhere =
      std::max(host.in_operators(Phase::forward) + host.in_operators(Phase::other) - loop.time, 0.0);
  loop.backward = std::clamp(host.in_operators(Phase::backward) - kMostBackwardToForward * elsewhere, 0.0,
                             2 * kMostBackwardToForward * (loop.time + loop.reading));
  return loop;
}

bool is_in_step_function(const RuleInput& input, const Location& location) {
  const auto& sites = input.rank.sites;
  return location.function == "<module>" || std::any_of(sites.begin(), sites.end(), [&](const Site& site) {
           return drives_steps(input, site) && site.location.file == location.file &&
                  site.location.function == location.function;
         });
}

}  // namespace torchpulse::rules
