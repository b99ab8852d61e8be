#include <fmt/format.h>

#include <algorithm>

#include "analysis/recipe_status.h"
#include "analysis/rules/cpu_fallback.h"
#include "analysis/rules/kernel_mix.h"
#include "analysis/rules/lost_time.h"
#include "analysis/rules/operator_loops.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/clock.h"
#include "base/units.h"
#include "base/words.h"

namespace torchpulse::rules {
namespace {

constexpr double kMostBusyWhileLaunching = 0.5;
constexpr int64_t kTinyTensorBytes = 4 * kMiB;
constexpr int64_t kTinyReserveBytes = 32 * kMiB;
constexpr int64_t kTinyModelParameters = 50'000;
constexpr int64_t kTinyModelBytes = 96 * kMiB;  // cuBLAS's workspaces alone take 64 MiB

// All of them fit in a CPU's cache, where an operation takes less time than launching a kernel does.
bool tensors_are_tiny(const RuleInput& input) {
  const auto peak = input.summary.peak_allocated_bytes;
  // Older releases have no peak counter on MPS; only what stays reserved shows a step's activations.
  return peak > 0 && peak <= kTinyTensorBytes && input.summary.peak_reserved_bytes.value_or(0) <= kTinyReserveBytes;
}

bool cpu_would_be_faster(const RuleInput& input) {
  if (tensors_are_tiny(input)) return true;
  const auto peak = input.summary.peak_allocated_bytes;
  if (!input.model || !input.model->parameters || !input.on_cuda() || !peak) return false;
  return *input.model->parameters <= kTinyModelParameters && input.model->has_conv.is_false() &&
         *peak <= kTinyModelBytes;
}

bool has_several_backward_passes(const RuleInput& input) {
  double calls = 0;
  for (const Site& site : input.rank.sites) {
    if (site.call == "backward") calls += static_cast<double>(site.calls);
  }
  return input.per_step(calls) >= 1.5;
}

// As in --batch-size 16 or batch_size=16.
bool is_batch_size_in_command(const RunInfo& info, int64_t size) {
  std::vector<std::string> words;
  for (const std::string& argument : info.command) {
    for (std::string& word : name_words(argument)) words.push_back(std::move(word));
  }
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& name = words[i - 1] == "size" && i > 1 ? words[i - 2] : words[i - 1];
    if (words[i] == std::to_string(size) && has_word("batch bs batchsize", name)) return true;
  }
  return false;
}

// The first length of a model's input may count tokens, or time steps, and so is not taken for it.
NoteCount batch_size_that_was_set(const RuleInput& input) {
  if (input.loader && (input.loader->training.is_true() || !input.trains())) {
    // Without a batch size of its own, a loader hands on whole batches one by one.
    const bool is_default =
        input.loader->batch_size == 1 && input.summary.batch_size > 1 && !has_several_backward_passes(input);
    return is_default ? std::nullopt : input.loader->batch_size;
  }
  const auto samples = input.summary.batch_size;
  return samples && is_batch_size_in_command(input.info, *samples) ? samples : std::nullopt;
}

// The size to raise is that of one batch. A step that accumulates gradients has the samples of several.
std::string larger_batch_advice(const RuleInput& input) {
  const auto limit = std::min(input.memory.limit_bytes, input.rank.device.memory_limit_bytes);
  const auto taken = input.on_cuda() ? input.summary.peak_reserved_bytes : std::nullopt;
  if (limit > 0 && std::max(taken, input.summary.peak_allocated_bytes) > *limit / 4 * 3)
    return "A larger batch would help, but the GPU's memory has little room for one.";
  const NoteCount batch = batch_size_that_was_set(input);
  const bool accumulates = has_several_backward_passes(input) && batch && input.summary.batch_size >= 2 * *batch;

  std::string advice = fmt::format("Raise {}", batch_size_option(input));
  if (batch) advice += fmt::format(" from {}", format_count(batch.value_or(0)));
  if (accumulates) {
    const auto accumulation = input.option(TrainingOption::accumulation);
    advice += accumulation ? fmt::format(" and lower {} to match", accumulation->mention())
                           : " and accumulate fewer batches to match";
  }
  return advice +
         fmt::format(": a {} will take little longer until the GPU is full (`torchpulse tune --batch` finds the size).",
                     accumulates ? "batch" : "step");
}

// Here and for compiling, a recipe's settings have been measured, and do not show in the notes.
std::string fusing_advice(const RuleInput& input) {
  const auto optimizer = last_note<OptimizerNote>(input.rank);
  if (!optimizer || !optimizer->fused.is_false() || recipe_settles(input.info, input.rank, "fused_optimizer"))
    return "";
  const bool is_adam = optimizer->class_name == "Adam" || optimizer->class_name == "AdamW";
  if (!is_adam || !input.backend.supports(Feature::fused_adam)) return "";
  if (const auto option = input.option(TrainingOption::fused_optimizer))
    return fmt::format(" Set {}.", option->argument());
  return fmt::format(" Pass fused=True to {}.", *optimizer->class_name);
}

std::string compiling_advice(const RuleInput& input) {
  if (!input.model || !input.model->compiled.is_false() || recipe_settles(input.info, input.rank, "compile")) return "";
  if (!input.backend.supports(Feature::cuda_graphs)) return "";
  constexpr std::string_view kMode = R"("reduce-overhead")";
  const auto option = input.option(TrainingOption::compile_mode);
  return fmt::format(" {} launches many kernels at once.",
                     option ? option->argument(kMode) : fmt::format("torch.compile(model, mode={})", kMode));
}

std::string launch_advice(const RuleInput& input) {
  if (!cpu_would_be_faster(input)) {
    const bool is_replayed = recipe_settles(input.info, input.rank, "cuda_graphs");
    return larger_batch_advice(input) + (is_replayed ? "" : fusing_advice(input) + compiling_advice(input));
  }
  const auto cpu = input.option(TrainingOption::cpu);
  return fmt::format(
      "This work is too small for a GPU: the CPU is probably faster. Try {}; `torchpulse tune` measures it.",
      cpu ? cpu->phrase() : "device=\"cpu\"");
}

bool is_named_by(const Findings& known, std::string_view id, const Location& location) {
  return std::any_of(known.begin(), known.end(), [&](const Finding& finding) {
    return finding.id == id && is_same_line(finding.location, location);
  });
}

// The host's time in PyTorch's operators and the Python between them, which no other finding explains.
double launching_time(const RuleInput& input, const HostTime& host, const Findings& known) {
  const MeanStep& step = input.step;
  double time = host.in_operators(Phase::other) + host.in_operators(Phase::evaluation);
  for (const Phase phase : kPassesAndUpdate) time += host.in_operators(phase);
  for (const HostLine& line : host.lines()) {
    if (line.work == HostWork::operators && is_named_by(known, "slow-line", line.location())) time -= line.time;
  }
  if (!tensors_are_tiny(input)) return time;
  // A move to the CPU, which is the remedy for tiny tensors, cures reads and copies too.
  if (host.lines().empty()) time += step.phase[Phase::other];
  return time + step.phase[Phase::sync] + step.phase[Phase::transfer];
}

// Whether the time is made of many short calls. One long call, such as a search for an algorithm or a compilation,
// leaves the GPU just as idle.
bool is_made_of_launches(const RuleInput& input, const HostTime& host, double launching) {
  constexpr double kLongestLaunch = 150 * kMicrosecond;
  constexpr double kShortAnyway = 5 * kMillisecond;
  constexpr double kLeastPythonShare = 0.05;
  if (launching <= kShortAnyway || tensors_are_tiny(input)) return true;
  if (const auto kernels = kernels_of_step(input.rank)) return launching <= kernels->count * kLongestLaunch;
  // A run of an earlier release cannot show it.
  if (input.rank.stacks.empty()) return launching <= 10 * kShortAnyway;
  // The backward pass has no Python in it, and runs on another thread.
  double sampled = 0, in_python = 0;
  for (const HostLine& line : host.lines()) {
    if (line.work != HostWork::operators || (line.phase() != Phase::forward && line.phase() != Phase::other)) continue;
    sampled += line.time;
    in_python += line.python_time;
  }
  constexpr double kMostBackwardToRest = 5;
  return in_python > kLeastPythonShare * sampled && input.step.phase[Phase::backward] < kMostBackwardToRest * sampled;
}

std::string launch_evidence(const RuleInput& input, double launching, bool overstated) {
  std::string evidence = overstated ? "The GPU's tensors take only " + format_bytes(input.summary.peak_allocated_bytes)
                                    : "The GPU works only " + share_of_step(input, input.step.gpu.value_or(0));
  evidence +=
      fmt::format(": it finishes each operation before Python launches the next. The host spends {} a step on that.",
                  format_duration(launching));
  if (const auto kernels = kernels_of_step(input.rank)) {
    evidence += fmt::format(" A step has {} of {} on average.", counted(kernels->count, "kernel"),
                            format_duration(kernels->mean_time));
  }
  // More rows than this are seldom samples.
  constexpr int64_t kMostRows = 512;
  const auto rows = input.summary.batch_size;
  if (!batch_size_that_was_set(input) && rows > 0 && rows <= kMostRows && !has_several_backward_passes(input))
    evidence += fmt::format(" The model's input has {}.", counted(static_cast<double>(*rows), "row"));
  return evidence;
}

void blame_loop(const RuleInput& input, const OperatorLoop& loop, Finding& finding) {
  finding.location = loop.start;
  finding.evidence += fmt::format(" This Python loop takes about {}.", share_of_step(input, loop.time));
  finding.advice =
      "If this loop goes over the samples of a batch, vectorise it: a larger batch would only make it longer. If "
      "not: " +
      finding.advice;
}

// A replay launches all of a graph at once. If it takes most of a step, the host is waiting for the GPU or has
// nothing left to save.
double time_in_replays(const RuleInput& input) {
  double total = 0;
  for (const Site& site : input.rank.sites) {
    if (site.call == "replay") total += static_cast<double>(site.time_ns);
  }
  return input.per_step(total);
}

}  // namespace

Findings launch_bound(const RuleInput& input, const Findings& known) {
  const MeanStep& step = input.step;
  if (!step.gpu || time_in_replays(input) >= step.time / 2) return {};
  // Whatever the sensors say, a host that mostly waits for the GPU does not hold it up.
  const double waiting = step.phase[Phase::sync] - step.waits * round_trip(input);
  if (input.summary.gpu_source == "sensors" && waiting >= step.time / 2 && !tensors_are_tiny(input)) return {};
  const HostTime host(input, known);
  const std::optional<OperatorLoop> loop = costliest_operator_loop(input, host);
  if (loop && is_named_by(known, "slow-line", loop->start)) return {};

  const double launching = launching_time(input, host, known);
  // Sensors count the gaps between short kernels as work, but tiny tensors cannot keep a GPU busy.
  const double most_work = kMostBusyWhileLaunching * launching;
  const bool overstated = input.summary.gpu_source == "sensors" && *step.gpu > most_work && tensors_are_tiny(input);
  if (*step.gpu > most_work && !overstated) return {};
  auto finding = time_finding(input, launching - std::min(*step.gpu, most_work));
  if (!finding || !is_made_of_launches(input, host, launching)) return {};

  // A fallback leaves the GPU idle too, and is the first thing to cure.
  for (const CpuFallbackNote& fallback : notes_of<CpuFallbackNote>(input.rank)) {
    if (recurs(fallback)) finding->weight = std::min(finding->weight, 0.99 * kFallbackWeight);
  }
  // The gain depends on the batch that the user picks, or on a CPU that was not measured.
  finding->expected_speedup.reset();
  for (const Phase phase : {Phase::forward, Phase::other, Phase::sync}) {
    if (!finding->location) finding->location = location_of(input.slowest_site(phase));
  }
  finding->evidence = launch_evidence(input, launching, overstated);
  finding->advice = launch_advice(input);
  if (loop && loop->time + loop->backward >= launching / 2) blame_loop(input, *loop, *finding);
  return {*finding};
}

}  // namespace torchpulse::rules
