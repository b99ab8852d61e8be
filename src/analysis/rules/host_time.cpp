#include "analysis/rules/host_time.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

#include "analysis/rules/cpu_fallback.h"
#include "analysis/rules/own_work.h"
#include "analysis/rules/source_clues.h"
#include "base/words.h"

namespace torchpulse::rules {
namespace {

// Even the smallest operators spend a good part of their time without Python's lock.
constexpr double kNearlyAllOfLine = 0.8;
// So many times its weight may a sample stand for, in a phase that had few.
constexpr double kMostSampleScale = 3;

double weight_of(const Stack& stack) {
  return static_cast<double>(stack.python_ns) + static_cast<double>(stack.native_ns) +
         static_cast<double>(stack.blocked_ns) + static_cast<double>(stack.queued_ns);
}

// Earlier releases sampled only `other`, and did not note what the thread was doing.
std::vector<Stack> stacks_from_sites(const Rank& rank) {
  std::vector<Stack> stacks;
  for (const Site& site : rank.sites) {
    if (site.call != "sampled") continue;
    stacks.push_back(
        {.location = site.location, .samples = site.calls, .steps = site.steps, .native_ns = site.time_ns});
  }
  return stacks;
}

// The samples of one line under one caller, whatever it has called.
struct LineSamples {
  const Stack* costliest = nullptr;
  const Stack* costliest_call = nullptr;  // of those with a callee
  double python = 0, native = 0, blocked = 0, queued = 0;
  double in_other_library = 0, in_calls = 0, after_backward = 0;
  int64_t samples = 0, steps = 0;

  double all() const { return python + native + blocked + queued; }

  void add(const Stack& stack) {
    const double weight = weight_of(stack);
    if (!costliest || weight > weight_of(*costliest)) costliest = &stack;
    if (!stack.callee.empty() && (!costliest_call || weight > weight_of(*costliest_call))) costliest_call = &stack;
    python += static_cast<double>(stack.python_ns);
    native += static_cast<double>(stack.native_ns);
    blocked += static_cast<double>(stack.blocked_ns);
    queued += static_cast<double>(stack.queued_ns);
    if (stack.without_pytorch) in_other_library += weight;
    if (!stack.callee.empty()) in_calls += weight;
    if (stack.after_backward) after_backward += weight;
    samples += stack.samples;
    steps = std::max(steps, stack.steps);
  }
};

HostWork work_of(const LineSamples& line) {
  const Stack& stack = *line.costliest;
  if (stack.in_pytorch || stack.location.file.empty()) return HostWork::operators;
  const double own = line.python + line.native + line.blocked;
  const bool in_calls = 2 * line.in_calls >= line.all();
  // An operator can sleep too, while it waits for its other threads or for room in the GPU's queue.
  const bool names_pytorch = !in_calls && mentions_pytorch(stack.location.source());
  if (line.blocked >= kNearlyAllOfLine * own && !names_pytorch) return HostWork::waiting;
  if (line.python >= kNearlyAllOfLine * own) return HostWork::python;
  if (names_pytorch) return HostWork::operators;
  const bool is_foreign = 2 * line.in_other_library >= line.all() || !library_call_in(stack.location.source()).empty();
  return is_foreign ? HostWork::library : HostWork::operators;
}

std::string callee_of(const LineSamples& line) {
  if (line.costliest_call && 3 * line.in_calls >= line.all()) return line.costliest_call->callee;
  return line.costliest->in_pytorch ? "" : library_call_in(line.costliest->location.source());
}

std::vector<HostLine> lines_of(const RuleInput& input, const std::vector<Stack>& stacks) {
  std::map<std::tuple<std::string_view, int, std::string_view, int, Phase, bool>, LineSamples> by_line;
  ByPhase<double> sampled{};
  for (const Stack& stack : stacks) {
    const Location &line = stack.location, &caller = stack.caller;
    by_line[{line.file, line.line, caller.file, caller.line, stack.phase, stack.in_pytorch}].add(stack);
    sampled[stack.phase] += weight_of(stack);
  }
  const bool is_compiled = last_note<CompileNote>(input.rank).has_value();
  std::vector<HostLine> lines;
  for (const auto& entry : by_line) {
    const LineSamples& line = entry.second;
    const Phase phase = line.costliest->phase;
    if (line.all() <= 0) continue;
    const double scale = std::min(input.step.phase[phase] / sampled[phase], input.per_step(kMostSampleScale));
    const bool is_beside = input.rank.source == StepSource::optimizer && phase == Phase::other &&
                           input.step.phase[Phase::forward] > 0 && line.after_backward >= kNearlyAllOfLine * line.all();
    const auto add = [&](HostWork work, double weight, double python) {
      if (weight <= 0) return;
      lines.push_back({.stack = line.costliest,
                       .work = work,
                       .callee = callee_of(line),
                       .time = scale * weight,
                       .python_time = scale * python,
                       .is_beside_training = is_beside,
                       .samples = std::llround(static_cast<double>(line.samples) * weight / line.all()),
                       .steps = line.steps});
    };
    const HostWork work = work_of(line);
    // A thread that sleeps anyway loses nothing to the others.
    const bool sleeps = work == HostWork::waiting && line.blocked > line.queued;
    // A library's call that keeps meeting another thread has probably given that thread its work, as a logger does.
    const bool feeds_thread = work == HostWork::library && 4 * line.queued < 3 * line.all();
    // A compiled backward pass launches its kernels from Python, on PyTorch's own thread, and has about twice as many
    // as the forward pass.
    const bool launches = phase == Phase::backward && input.on_gpu() && is_compiled &&
                          scale * line.queued <= 2 * input.step.phase[Phase::forward];
    const double queued = sleeps || feeds_thread || launches ? 0 : line.queued;
    add(work, line.all() - queued, line.python);
    add(HostWork::queued, queued, 0);
  }
  return lines;
}

bool is_explained_by(const HostLine& line, const Finding& finding) {
  if (finding.id == "input-bound") return line.stack->role == "dataset" || makes_batches(line.location());
  return finding.id == "checkpoint-stall" && saves_state(line.location());
}

bool falls_back(const HostLine& line, const std::vector<CpuFallbackNote>& fallbacks) {
  return std::any_of(fallbacks.begin(), fallbacks.end(), [&line](const CpuFallbackNote& note) {
    return recurs(note) && is_same_line(note.location, line.location());
  });
}

double evaluation_loading(const RuleInput& input) {
  double total = 0;
  for (const Site& site : input.rank.sites) {
    if (site.phase == Phase::evaluation && (site.call == "next" || site.call == "iter"))
      total += static_cast<double>(site.time_ns);
  }
  return std::min(input.per_step(total), input.step.phase[Phase::evaluation]);
}

// Takes up to `time` off the lines that pass the test, in proportion. Returns what is left of it.
template <typename Test>
double take_time(std::vector<HostLine>& lines, double time, Test test) {
  double there = 0;
  for (const HostLine& line : lines) there += test(line) ? line.time : 0;
  const double kept = there > time ? 1 - time / there : 0;
  for (HostLine& line : lines) {
    if (!test(line)) continue;
    line.time *= kept;
    line.python_time *= kept;
  }
  return std::max(time - there, 0.0);
}

}  // namespace

HostTime::HostTime(const RuleInput& input, const std::vector<Finding>& known)
    : from_sites_(input.rank.stacks.empty() ? stacks_from_sites(input.rank) : std::vector<Stack>()),
      lines_(lines_of(input, input.rank.stacks.empty() ? from_sites_ : input.rank.stacks)) {
  for (const Phase phase : {Phase::forward, Phase::backward, Phase::optimizer, Phase::evaluation})
    in_operators_[phase] = input.step.phase[phase];
  for (const HostLine& line : lines_) {
    if (in_operators_[line.phase()] > 0)
      in_operators_[line.phase()] = std::max(in_operators_[line.phase()] - line.time, 0.0);
  }
  const std::vector<CpuFallbackNote> fallbacks = notes_of<CpuFallbackNote>(input.rank);
  std::erase_if(lines_, [&fallbacks](const HostLine& line) { return falls_back(line, fallbacks); });
  double without_line = 0;
  for (const Finding& finding : known) without_line += take_off(input, finding);
  std::stable_sort(lines_.begin(), lines_.end(), [](const HostLine& a, const HostLine& b) { return a.time > b.time; });
  for (const HostLine& line : lines_) {
    if (line.work == HostWork::operators) in_operators_[line.phase()] += line.time;
  }
  in_operators_[Phase::evaluation] = std::max(in_operators_[Phase::evaluation] - evaluation_loading(input), 0.0);
  const double total = std::accumulate(in_operators_.begin(), in_operators_.end(), 0.0);
  for (double& time : in_operators_) time *= total > without_line ? 1 - without_line / total : 0;
}

double HostTime::take_off(const RuleInput& input, const Finding& finding) {
  std::erase_if(lines_, [&finding](const HostLine& line) { return is_explained_by(line, finding); });
  // The time of these is in phases that have no other work, or in the GPU.
  if (has_word("input-bound checkpoint-stall worker-restart sync-bound transfer-bound full-precision slow-kernels "
               "padding-waste no-cache",
               finding.id))
    return 0;
  // These say that operators are slow or many. The lines stay, since they are what the finding is made of.
  if (has_word("launch-bound slow-line gpu-unused", finding.id)) return 0;
  const auto is_its_line = [&finding](const HostLine& line) { return is_same_line(finding.location, line.location()); };
  const double lost = lost_share_of(finding) * input.step.time;
  // What such a line does beyond the loss, such as waiting for the GPU, is no further loss.
  if (has_word("gc-pauses cache-flush", finding.id) &&
      calls_collector(finding.location.value_or(Location()).source())) {
    std::erase_if(lines_, is_its_line);
    return 0;
  }
  double left = take_time(lines_, lost, is_its_line);
  // A collection comes on whichever line allocates, and keeps Python's lock.
  if (finding.id == "gc-pauses")
    left = take_time(lines_, left, [](const HostLine& line) { return 2 * line.python_time > line.time; });
  return take_time(lines_, left, [](const HostLine&) { return true; });
}

double lost_share_of(const Finding& finding) {
  const double from_gain = finding.expected_speedup > 1 ? 1 - 1 / *finding.expected_speedup : 0;
  return std::clamp(finding.lost_share.value_or(from_gain), 0.0, 1.0);
}

const Finding* find_finding(const std::vector<Finding>& findings, std::string_view id) {
  const auto found = std::find_if(findings.begin(), findings.end(), [id](const Finding& it) { return it.id == id; });
  return found == findings.end() ? nullptr : &*found;
}

}  // namespace torchpulse::rules
