#include "analysis/rules/rule_input.h"

#include <algorithm>

#include "base/clock.h"

namespace torchpulse::rules {
namespace {

// Trainer is built on Accelerate: the option to name is that of the outermost.
Framework outermost_framework(const Rank& rank) {
  Framework found = Framework::none;
  for (const FrameworkNote& note : notes_of<FrameworkNote>(rank))
    found = std::max(found, framework_named(note.name.value_or("")));
  return found;
}

MeanStep mean_step(const RuleInput& input) {
  Step sum;
  int64_t count = 0, waits = 0;
  input.each_steady_step([&](const Step& recorded, int64_t) {
    const Step step = input.summary.without_tracing(recorded);
    ++count;
    for (size_t phase = 0; phase < kPhaseCount; ++phase) sum.phase_ns[phase] += step.phase_ns[phase];
    sum.sync_idle_ns += step.sync_idle_ns;
    sum.transfer_idle_ns += step.transfer_idle_ns;
    waits += step.waits;
  });
  if (count == 0) return {};
  const auto each = [count](int64_t total) { return static_cast<double>(total) / static_cast<double>(count); };
  MeanStep mean{.count = count,
                .time = each(sum.duration_ns()),
                .sync_idle = each(sum.sync_idle_ns),
                .transfer_idle = each(sum.transfer_idle_ns),
                .waits = each(waits)};
  for (size_t phase = 0; phase < kPhaseCount; ++phase) mean.phase[phase] = each(sum.phase_ns[phase]);
  return mean;
}

}  // namespace

RuleInput::RuleInput(const Run& run, const Rank& rank, const Summary& summary)
    : info(run.info),
      rank(rank),
      all_ranks(run.ranks),
      summary(summary),
      backend(backend_of(rank.device.type, rank.torch_version, rank.device.capability)),
      framework(outermost_framework(rank)),
      ops_window(ops_steps(rank)),
      memory(memory_account(info, rank, summary)) {
  for (const ModelNote& note : notes_of<ModelNote>(rank)) {
    if (!model || note.parameters >= model->parameters) model = note;
  }
  for (const LoaderNote& note : notes_of<LoaderNote>(rank)) {
    if (!loader || note.training.is_true() || !loader->training.is_true()) loader = note;
  }
  step = mean_step(*this);
  if (!on_gpu() || !summary.gpu_busy || !summary.mean_ms) return;
  const double gpu_ns = (*summary.gpu_busy - summary.gpu_copying) * *summary.mean_ms * kMillisecond;
  // A host that runs ahead has shorter steps than the GPU.
  if (summary.gpu_source != "sensors")
    step.time = std::max(step.time, gpu_ns * (1 - summary.phases[Phase::evaluation]));
  step.gpu = std::clamp(gpu_ns, 0.0, step.time);
}

std::span<const SensorSample> RuleInput::steady_sensors() const {
  if (summary.warmup_steps >= rank.steps.size()) return {};
  const auto after = [this](int64_t time_ns) {
    return std::partition_point(rank.sensors.begin(), rank.sensors.end(),
                                [time_ns](const SensorSample& sample) { return sample.time_ns <= time_ns; });
  };
  const auto first = after(rank.steps[summary.warmup_steps].start_ns);
  return {first, std::max(first, after(rank.steps.back().end_ns()))};
}

double RuleInput::per_step(double total) const {
  return total / static_cast<double>(std::max<int64_t>(rank.step_count() - 1, 1));
}

const Site* RuleInput::slowest_site(Phase phase) const {
  return costliest_site(phase, [](const Site& site) { return site.time_ns; });
}

std::optional<Location> location_of(const Site* site) {
  if (!site || site->location.file.empty()) return std::nullopt;
  return site->location;
}

bool is_same_line(const Location& a, const Location& b) { return a.line == b.line && a.file == b.file; }

bool is_same_line(const std::optional<Location>& a, const Location& b) { return a && is_same_line(*a, b); }

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [text](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

}  // namespace torchpulse::rules
