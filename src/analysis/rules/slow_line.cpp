#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/kernel_mix.h"
#include "analysis/rules/lost_time.h"
#include "analysis/rules/operator_loops.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/slow_code.h"
#include "analysis/rules/wording.h"
#include "base/clock.h"
#include "base/stats.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr size_t kMostSlowLines = 3;
constexpr int64_t kFewestSamplesOfCode = 5;
constexpr double kLeastSlowCode = 200 * kMicrosecond;  // a progress bar takes nearly as much
constexpr double kSurelySlowCode = 1 * kMillisecond;
constexpr double kLongerThanLaunching = 2 * kMillisecond;
// The shares of a step from which a finding is a warning: any code on a CPU, and work that the method may well need.
constexpr double kSlowCodeShareOnCpu = 0.25, kNeededWorkShare = 0.5;
constexpr double kUpkeepShare = 1.0 / 3;  // such as clipping, or an average of the weights
constexpr double kSampleLoopShare = 0.3;
// Of a loop's time. Large operators leave less to Python, and gain little from being joined.
constexpr double kPythonAmongSmallOperators = 0.15;

// Time in operators is the model's work, unless something shows that it is not.
bool are_stray_operators(const RuleInput& input, const HostLine& line) {
  if (line.stack->in_library) return false;
  if (line.is_beside_training && input.on_cpu()) return true;
  if (line.stack->in_pytorch) return false;
  // What a gradient flows through costs about as much again in the backward pass.
  constexpr double kFarMore = 3;
  const double backward = input.step.phase[Phase::backward];
  if (input.on_cpu()) return line.phase() == Phase::other && backward > 0 && line.time > backward / kFarMore;
  if (!input.on_gpu() || !input.step.gpu || !input.model) return false;
  // Launching one operator after another keeps returning to Python.
  const bool is_one_long_call = line.python_time < line.time / 20 && line.time >= kLongerThanLaunching;
  return is_one_long_call && (line.phase() == Phase::other || line.time >= input.step.time / 3);
}

bool may_be_slow_code(const RuleInput& input, const HostLine& line) {
  const Phase phase = line.phase();
  if (line.location().file.empty() || phase == Phase::checkpoint || phase == Phase::communication) return false;
  if (phase == Phase::data) return false;  // input-bound names a Dataset's line
  return line.work != HostWork::operators || are_stray_operators(input, line);
}

bool is_convincing(const RuleInput& input, const SlowCode& code) {
  constexpr double kStrayToBackward = 3, kLeastQueuedShare = 0.25;
  // One call that keeps Python's lock gets one sample, however long it takes.
  const bool is_long = code.time * static_cast<double>(input.step.count) >= kSecond;
  if (code.steps < 2 || code.samples < (is_long ? 2 : kFewestSamplesOfCode) || code.time < kLeastSlowCode) return false;
  if (code.costliest->work == HostWork::queued) return code.time >= kLeastQueuedShare * input.step.time;
  const bool is_stray = code.costliest->work == HostWork::operators && input.on_cpu();
  const double backward = input.step.phase[Phase::backward];
  return !is_stray || code.time >= (code.costliest->is_beside_training ? 1 : kStrayToBackward) * backward;
}

double warning_share(const RuleInput& input, const HostLine& line) {
  const Stack& stack = *line.stack;
  const bool is_librarys_own = stack.in_library && stack.role.empty() && line.work == HostWork::python;
  const bool may_be_needed = stack.role == "environment" || stack.role == "rollout" || is_librarys_own ||
                             (line.work == HostWork::operators && input.on_cpu());
  if (line.is_beside_training && line.work == HostWork::operators) return kUpkeepShare;
  if (may_be_needed) return kNeededWorkShare;
  return input.on_gpu() ? 0 : kSlowCodeShareOnCpu;
}

// Empty unless the time comes in a few long steps.
std::string pause_sentence(const RuleInput& input, const SlowCode& code) {
  constexpr double kMostOfIt = 0.7;
  std::vector<double> times;
  input.each_steady_step(
      [&](const Step& step, int64_t) { times.push_back(static_cast<double>(step.phase_ns[code.costliest->phase()])); });
  const double usual = median(times).value_or(0);
  double pauses = 0, paused = 0;
  for (const double time : times) {
    if (time - usual < 3 * code.time) continue;
    pauses += 1;
    paused += time - usual;
  }
  const auto steps = static_cast<double>(times.size());
  if (pauses < 2 || paused < kMostOfIt * code.time * steps) return "";
  return fmt::format(" It comes in pauses of about {}, one every {}.",
                     format_duration(std::min(paused, code.time * steps) / pauses), counted(steps / pauses, "step"));
}

std::string slow_code_advice(const RuleInput& input, const HostLine& line) {
  const std::string& role = line.stack->role;
  if (role == "environment")
    return "Make the environment's step cheaper, or step several environments at once in other processes.";
  if (role == "rollout") return "Collect from several environments at once, so that each call serves them all.";
  if (role == "callback") return "Do this in fewer of the callback's calls, or hand it to another thread or process.";
  if (role == "hook") return "Make the hook cheaper, or register it only for the steps that you want to look at.";
  if (line.work == HostWork::waiting)
    return "Make this call less often, or from another thread, so that training does not wait.";
  if (line.phase() == Phase::forward) {
    return "If the result is the same in each step, work it out once and keep it. Otherwise write it as PyTorch "
           "operations on the whole batch.";
  }
  if (line.work == HostWork::operators && line.is_beside_training && input.on_cpu()) {
    return "If training does not need it in every step, run it less often. If it goes through many tensors, one "
           "torch._foreach_ call can take them all.";
  }
  if (line.work == HostWork::operators && input.on_gpu())
    return "If its tensors are on the CPU, move them to the GPU. Otherwise run it less often.";
  return "If training does not need it in every step, run it less often or on less data. If the result is always the "
         "same, work it out once.";
}

void describe_queueing(const RuleInput& input, const SlowCode& code, Finding& finding) {
  finding.evidence = fmt::format("The training thread waits for Python's lock {}, most of all at this line.",
                                 share_of_step(input, code.time));
  if (code.costliest->phase() == Phase::backward && input.on_gpu()) {
    finding.evidence += " Probably Python code runs within the backward pass, on PyTorch's own thread.";
    finding.advice =
        "Checkpointed blocks do that. Otherwise look for a costly gradient hook, or the backward() of an autograd "
        "Function of your own.";
    return;
  }
  finding.evidence += " Another thread of the script runs Python code meanwhile, and only one can at a time.";
  finding.advice = "Move that thread's work into another process, or have it sleep when it has nothing to do.";
}

std::optional<Finding> slow_code_finding(const RuleInput& input, const SlowCode& code) {
  std::optional<Finding> finding = time_finding(input, recoverable(input, code.time));
  if (!finding || !is_convincing(input, code)) return std::nullopt;
  const HostLine& line = *code.costliest;
  if (code.time < kSurelySlowCode || finding->weight < warning_share(input, line)) finding->severity = Severity::info;
  finding->location = line.location();
  if (line.work == HostWork::queued) {
    describe_queueing(input, code, *finding);
    return finding;
  }
  finding->evidence = fmt::format("{} takes about {}.{}{}", subject_words(code), share_of_step(input, code.time),
                                  work_sentence(input, code), pause_sentence(input, code));
  if (input.step.gpu)
    finding->evidence +=
        fmt::format(" The GPU works only {} of the time.", format_share(*input.step.gpu / input.step.time));
  finding->advice = slow_code_advice(input, line);
  return finding;
}

// On a GPU, launch-bound names a loop that may or may not go over samples.
std::optional<Finding> loop_finding(const RuleInput& input, const OperatorLoop& loop) {
  const bool is_over_samples = loop.over == LoopOver::samples;
  if (!input.on_cpu() && (!is_over_samples || !input.step.gpu)) return std::nullopt;
  if (input.on_cpu() && loop.python_time < kPythonAmongSmallOperators * loop.time) return std::nullopt;
  const double least_share = is_over_samples ? kSampleLoopShare : kNeededWorkShare;
  if (loop.samples < kFewestSamplesOfCode || loop.all() < std::max(least_share * input.step.time, kSurelySlowCode))
    return std::nullopt;
  // The loop's own kernels go with it.
  const double gpu_work = std::max(input.step.gpu.value_or(0) - time_in_tiny_kernels(input.rank), 0.0);
  std::optional<Finding> finding = time_finding(input, std::min(loop.all(), input.step.time - gpu_work));
  if (!finding) return std::nullopt;
  if (!is_over_samples) finding->severity = Severity::info;
  finding->location = loop.start;
  finding->evidence = fmt::format("This Python loop runs many small operations, and takes about {}{}.",
                                  share_of_step(input, loop.all()),
                                  loop.backward > loop.all() / 10 ? " with its part of the backward pass" : "");
  if (loop.reading > loop.all() / 10) finding->evidence += " It also waits for the GPU again and again.";
  if (is_over_samples) finding->evidence += " To judge by its text, it goes over the samples of a batch.";
  finding->advice = fmt::format(
      "{}ectorise it: work on the whole batch at once, with broadcasting, and with torch.where or a product with a "
      "mask "
      "in place of picking elements. A larger batch only makes such a loop longer.",
      is_over_samples ? "V" : "If its rounds do not depend on each other, v");
  return finding;
}

bool is_in_loop(const Location& location, const OperatorLoop& loop) {
  return is_same_line(loop_start(location), loop.start);
}

// The reads in a loop and the loop itself are one loss. The finding that explains clearly more of it stays.
bool gives_way_to_reads(const Finding& finding, const OperatorLoop& loop, Findings& known) {
  constexpr double kClearlyMore = 1.25;
  const auto reads = std::find_if(known.begin(), known.end(), [&loop](const Finding& it) {
    return it.id == "sync-bound" && it.location && is_in_loop(*it.location, loop);
  });
  if (reads == known.end()) return false;
  if (loop.backward < loop.all() / 10 || finding.expected_speedup < kClearlyMore * reads->expected_speedup.value_or(1))
    return true;
  known.erase(reads);
  return false;
}

}  // namespace

Findings slow_line(const RuleInput& input, Findings& known) {
  const HostTime host(input, known);
  Findings findings;
  // A loop of plain Python is named by its costliest line, below.
  std::optional<OperatorLoop> loop = costliest_operator_loop(input, host);
  if (loop && loop->python_time > 0.8 * loop->time) loop.reset();
  if (const std::optional<Finding> finding = loop ? loop_finding(input, *loop) : std::nullopt) {
    if (!gives_way_to_reads(*finding, *loop, known)) findings.push_back(*finding);
  } else {
    loop.reset();
  }

  const Finding* reads = find_finding(known, "sync-bound");
  std::vector<const HostLine*> lines;
  for (const HostLine& line : host.lines()) {
    if (loop && (is_in_loop(line.location(), *loop) || is_in_loop(line.stack->caller, *loop))) continue;
    if (reads && is_same_line(reads->location, line.location()) && line.callee.empty()) continue;
    if (may_be_slow_code(input, line)) lines.push_back(&line);
  }
  for (const SlowCode& code : group_lines(input, lines)) {
    const std::optional<Finding> finding = slow_code_finding(input, code);
    if (finding && findings.size() < kMostSlowLines) findings.push_back(*finding);
  }
  return findings;
}

}  // namespace torchpulse::rules
