#include "analysis/rules/span_notes.h"

#include <algorithm>
#include <map>

namespace torchpulse::rules {
namespace {

struct SteadyTime {
  double from = 0, to = 0;

  explicit SteadyTime(const RuleInput& input) {
    const auto steps = steady_steps(input.rank, input.summary);
    if (steps.empty()) return;
    from = static_cast<double>(steps.front().start_ns);
    to = static_cast<double>(steps.back().end_ns());
  }
  double length() const { return to - from; }
  double overlap(double start, double end) const { return std::max(std::min(end, to) - std::max(start, from), 0.0); }
};

// Calls visit(note, weight), where a weight turns the note's totals into those of the steady time that it covers.
// The span under way has no note yet, so the last note stands for it too.
template <typename Kind, typename Visit>
void each_span(const std::vector<Kind>& notes, const SteadyTime& steady, Visit visit) {
  for (const Kind& note : notes) {
    const auto span = static_cast<double>(note.span_ns.value_or(0)), end = static_cast<double>(note.time_ns);
    const bool runs_on = &note == &notes.back() && steady.to - end < 2 * span;
    const double covered = steady.overlap(end - span, runs_on ? steady.to : end);
    if (span > 0 && covered > 0) visit(note, covered / span);
  }
}

// A span can hold time outside the steps, as between two models. A call can only have been in a step that is as long.
double time_in_steps_longer_than(const RuleInput& input, double length) {
  double total = 0;
  input.each_steady_step([&](const Step& step, int64_t) {
    const auto duration = static_cast<double>(step.duration_ns());
    if (duration >= length) total += duration;
  });
  return total;
}

}  // namespace

HiddenCost hidden_cost(const RuleInput& input, std::string_view cause) {
  constexpr int kFewestSpans = 3;
  std::vector<HiddenCostNote> notes = notes_of<HiddenCostNote>(input.rank);
  std::erase_if(notes, [cause](const HiddenCostNote& note) { return note.cause != cause; });
  const SteadyTime steady(input);
  HiddenCost cost;
  std::map<std::pair<std::string, int>, double> by_line;
  double time = 0, calls = 0, most = 0;
  each_span(notes, steady, [&](const HiddenCostNote& note, double weight) {
    const double its_time = weight * static_cast<double>(note.total_ns.value_or(0));
    time += its_time;
    calls += weight * static_cast<double>(note.calls.value_or(0));
    if (!note.location) return;
    double& at_line = by_line[{note.location->file, note.location->line}];
    at_line += its_time;
    if (at_line > most) cost.location = note.location;
    most = std::max(most, at_line);
  });
  if (std::ssize(notes) < kFewestSpans || calls <= 0 || input.step.count == 0) return {};
  const double in_steps = std::min(time, time_in_steps_longer_than(input, time / calls / 2));
  if (in_steps <= 0) return {};
  cost.time = in_steps / steady.length() * input.step.time;
  cost.calls = cost.time / (time / calls);
  return cost;
}

std::optional<CpuUse> cpu_use(const RuleInput& input) {
  const std::vector<CpuUseNote> notes = notes_of<CpuUseNote>(input.rank);
  const SteadyTime steady(input);
  const auto rate = [&](NoteCount CpuUseNote::*field) {
    double total = 0, known = 0;
    each_span(notes, steady, [&](const CpuUseNote& note, double weight) {
      if (!(note.*field)) return;
      total += weight * static_cast<double>((note.*field).value_or(0));
      known += weight * static_cast<double>(note.span_ns.value_or(0));
    });
    return known > steady.length() / 2 ? std::optional(total / known) : std::nullopt;
  };
  const CpuUseNote* latest = nullptr;
  each_span(notes, steady, [&latest](const CpuUseNote& note, double) { latest = &note; });
  const auto training = rate(&CpuUseNote::training_thread_ns), others = rate(&CpuUseNote::other_threads_ns);
  if (!latest || !latest->threads || !training || !others) return std::nullopt;
  // The recorder knows a container's quota, and the process its own affinity.
  const NoteCount machine = input.info.cpu_cores;
  return CpuUse{.threads = *latest->threads,
                .cores = latest->cores && machine ? std::min(latest->cores, machine) : std::max(latest->cores, machine),
                .training_thread = *training,
                .other_threads = *others,
                .workers = rate(&CpuUseNote::workers_ns),
                .training_queued = rate(&CpuUseNote::training_queued_ns),
                .workers_queued = rate(&CpuUseNote::workers_queued_ns),
                .location = latest->location};
}

std::optional<SwitchNote> switched_on(const RuleInput& input, std::string_view name) {
  constexpr double kMostOfTheTime = 0.7;
  std::vector<SwitchNote> notes = notes_of<SwitchNote>(input.rank);
  std::erase_if(notes, [name](const SwitchNote& note) { return note.name != name; });
  const SteadyTime steady(input);
  std::optional<SwitchNote> latest;
  double time = 0;
  for (size_t i = 0; i < notes.size(); ++i) {
    const double end = i + 1 < notes.size() ? static_cast<double>(notes[i + 1].time_ns) : steady.to;
    const double covered = notes[i].on.is_true() ? steady.overlap(static_cast<double>(notes[i].time_ns), end) : 0;
    time += covered;
    if (covered > 0) latest = notes[i];
  }
  return time >= kMostOfTheTime * steady.length() ? latest : std::nullopt;
}

}  // namespace torchpulse::rules
