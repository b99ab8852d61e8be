#include <fmt/format.h>

#include <algorithm>

#include "analysis/recipe_status.h"
#include "analysis/rules/cpu_fallback.h"
#include "analysis/rules/lost_time.h"
#include "analysis/rules/new_shapes.h"
#include "analysis/rules/own_work.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr double kMostBusyWhileLaunching = 0.5;
constexpr double kSlowLine = 2 * kMillisecond;  // a quicker one may only be launching kernels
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

std::string kernel_sentence(const Rank& rank) {
  double kernels = 0, steps = 0, busy = 0;
  for (const KernelWindow& window : rank.windows) {
    kernels += static_cast<double>(window.kernel_count);
    steps += static_cast<double>(window.steps);
    busy += static_cast<double>(window.busy_ns);
  }
  if (kernels <= 0 || steps <= 0) return "";
  return fmt::format(" A step has {} of {} on average.", counted(kernels / steps, "kernel"),
                     format_duration(busy / kernels));
}

bool has_several_backward_passes(const RuleInput& input) {
  double calls = 0;
  for (const Site& site : input.rank.sites) {
    if (site.call == "backward") calls += static_cast<double>(site.calls);
  }
  return input.per_step(calls) >= 1.5;
}

// The size to raise is that of one batch. A step that accumulates gradients has the samples of several.
std::string larger_batch_advice(const RuleInput& input) {
  const bool several_passes = has_several_backward_passes(input);
  const auto samples = input.summary.batch_size;
  const bool loader_feeds_steps = input.loader && (input.loader->training.is_true() || !input.trains());
  NoteCount batch = loader_feeds_steps ? input.loader->batch_size : std::nullopt;
  const bool accumulates = several_passes && batch && samples >= 2 * *batch;
  if (!batch && !several_passes) batch = samples;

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
  if (!cpu_would_be_faster(input)) return larger_batch_advice(input) + fusing_advice(input) + compiling_advice(input);
  const auto cpu = input.option(TrainingOption::cpu);
  return fmt::format(
      "This work is too small for a GPU: the CPU is probably faster. Try {}; `torchpulse tune` measures it.",
      cpu ? cpu->phrase() : "device=\"cpu\"");
}

// The line, if most of the host's time goes to one that is outside the model.
const Site* dominant_own_line(const RuleInput& input, double host_time) {
  const Site* site = input.slowest_site(Phase::other);
  if (!input.model || !site || site->calls < kFewestSightings) return nullptr;
  if (site == own_batches(input).site || site == own_saves(input).site) return nullptr;
  const double time = std::min(input.per_step(static_cast<double>(site->time_ns)), input.step.phase[Phase::other]);
  return time >= std::max(host_time / 2, kSlowLine) ? site : nullptr;
}

bool is_same_line(const std::optional<Location>& a, const std::optional<Location>& b) {
  return a && b && a->file == b->file && a->line == b->line;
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

Findings launch_bound(const RuleInput& input) {
  const MeanStep& step = input.step;
  if (!step.gpu || time_in_replays(input) >= step.time / 2) return {};
  // Whatever the sensors say, a host that mostly waits for the GPU does not hold it up.
  const double waiting = step.phase[Phase::sync] - step.waits * round_trip(input);
  if (input.summary.gpu_source == "sensors" && waiting >= step.time / 2 && !tensors_are_tiny(input)) return {};
  // However slow a read is, the time in it beyond all of the GPU's work is not spent on launching.
  const double reading = std::max(lost_to_reads(input), step.phase[Phase::sync] - *step.gpu);
  // What is left of the step once the faults that other rules name are cured. A move to the CPU, which is the remedy
  // for tiny tensors, cures reads and copies too.
  const double round_trips = tensors_are_tiny(input) ? 0 : reading + lost_to_copies(input);
  const double host_time = step.time - step.phase[Phase::data] - step.phase[Phase::checkpoint] -
                           step.phase[Phase::communication] - own_batches(input).time - own_saves(input).time -
                           round_trips - new_shapes(input).lost;
  // Sensors count the gaps between short kernels as work, but tiny tensors cannot keep a GPU busy.
  const double most_work = kMostBusyWhileLaunching * host_time;
  const bool overstated = input.summary.gpu_source == "sensors" && *step.gpu > most_work && tensors_are_tiny(input);
  if (*step.gpu > most_work && !overstated) return {};
  auto finding = time_finding(input, host_time - std::min(*step.gpu, most_work));
  if (!finding) return {};

  const std::string busy = overstated
                               ? "The GPU's tensors take only " + format_bytes(input.summary.peak_allocated_bytes)
                               : "The GPU works only " + share_of_step(input, *step.gpu);
  const Site* site = dominant_own_line(input, host_time);
  // A fallback leaves the GPU idle too. It explains its own line, and is the first thing to cure on any other.
  for (const CpuFallbackNote& fallback : notes_of<CpuFallbackNote>(input.rank)) {
    if (!recurs(fallback)) continue;
    if (site && is_same_line(site->location, fallback.location)) return {};
    finding->weight = std::min(finding->weight, 0.99 * kFallbackWeight);
  }
  if (site) {
    const double time = input.per_step(static_cast<double>(site->time_ns));
    finding->expected_speedup = step.time / (step.time - std::min(recoverable(input, time), 0.99 * step.time));
    finding->location = location_of(site);
    finding->evidence =
        fmt::format("{}: it waits while this line runs on the host, for about {} a step.", busy, format_duration(time));
    finding->advice =
        "Take this work off the training thread or do it less often. If it makes batches, move it into a "
        "Dataset behind a DataLoader with workers.";
    return {*finding};
  }
  // The gain depends on the batch that the user picks, or on a CPU that was not measured.
  finding->expected_speedup.reset();
  for (const Phase phase : {Phase::forward, Phase::other, Phase::sync}) {
    if (!finding->location) finding->location = location_of(input.slowest_site(phase));
  }
  finding->evidence = fmt::format("{}: it finishes each operation before Python launches the next.{}", busy,
                                  kernel_sentence(input.rank));
  finding->advice = launch_advice(input);
  return {*finding};
}

}  // namespace torchpulse::rules
