#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/segments.h"
#include "present/export/export.h"
#include "present/export/trace_writer.h"

namespace torchpulse::exports {
namespace {

using Track = TraceWriter::Track;

// A step keeps only each phase's total, so they are laid out in the order of a usual loop.
constexpr std::array<Phase, kPhaseCount> kLoopOrder = {
    Phase::data,      Phase::transfer, Phase::forward, Phase::backward,   Phase::communication,
    Phase::optimizer, Phase::sync,     Phase::other,   Phase::evaluation, Phase::checkpoint};

// A counter's track appears with its first value. Perfetto cannot draw NaN or infinity.
class CounterTrack {
 public:
  CounterTrack(TraceWriter& trace, Track parent, std::string name, const char* unit)
      : trace_(trace), parent_(parent), name_(std::move(name)), unit_(unit) {}

  void add(int64_t time_ns, std::optional<double> value) {
    if (!value || !std::isfinite(*value)) return;
    if (!track_) track_ = trace_.counter(parent_, name_, unit_);
    trace_.value(*track_, time_ns, *value);
  }

 private:
  TraceWriter& trace_;
  Track parent_;
  std::string name_;
  const char* unit_;
  std::optional<Track> track_;
};

// What was logged after the last step counts for that step. The rank must have steps.
const Step& step_numbered(const Rank& rank, int64_t number) {
  return rank.steps[static_cast<size_t>(std::clamp(number, rank.first_step, rank.step_count() - 1) - rank.first_step)];
}

void trace_segments(TraceWriter& trace, Track parent, const Rank& rank) {
  if (rank.segments.size() < 2) return;
  const Track track = trace.track(parent, "Segments");
  for (const LoadedSegment& loaded : segments_of(rank)) {
    const Segment& segment = loaded.segment;
    trace.slice(track, segment.start_ns, loaded.time_ns,
                fmt::format("{}: {} {}", segment.number, loaded.trains ? "training" : "inference", segment.model));
  }
}

void trace_steps(TraceWriter& trace, Track parent, const Rank& rank) {
  const Track track = trace.track(parent, "Steps");
  int64_t number = rank.first_step;
  for (const Step& step : rank.steps) {
    trace.begin(track, step.start_ns, "step", {{"number", static_cast<double>(number++)}});
    int64_t time_ns = step.start_ns;
    for (const Phase phase : kLoopOrder) {
      if (step.phase_ns[phase] <= 0) continue;
      trace.slice(track, time_ns, step.phase_ns[phase], kPhaseNames[static_cast<size_t>(phase)]);
      time_ns += step.phase_ns[phase];
    }
    trace.end(track, time_ns);
  }
}

void trace_marks(TraceWriter& trace, Track parent, const Rank& rank) {
  const Track track = trace.track(parent, "Events");
  int64_t epoch = 0;
  bool was_finite = true;
  for (const Step& step : rank.steps) {
    if (step.restart_ns > 0) trace.instant(track, step.start_ns, fmt::format("epoch {}", ++epoch));
    if (!step.has_loss) continue;
    if (was_finite && !std::isfinite(step.loss)) trace.instant(track, step.start_ns, "loss not finite");
    was_finite = std::isfinite(step.loss);
  }
  for (const Note& note : rank.notes) trace.instant(track, note.time_ns, note.kind);
}

// Slices that overlap without nesting, as the kernels of several streams do, each take the first lane that is free.
class Lanes {
 public:
  Lanes(TraceWriter& trace, Track parent, const char* name) : trace_(trace), parent_(parent), name_(name) {}

  void add(int64_t start_ns, int64_t duration_ns, std::string_view label, std::span<const uint64_t> flows) {
    auto lane = std::find_if(lanes_.begin(), lanes_.end(), [&](const Lane& one) { return one.free_ns <= start_ns; });
    if (lane == lanes_.end())
      lane = lanes_.insert(lane, {trace_.track(parent_, fmt::format("{} {}", name_, lanes_.size() + 1)), 0});
    lane->free_ns = start_ns + duration_ns;
    trace_.linked_slice(lane->track, start_ns, duration_ns, label, flows);
  }

 private:
  struct Lane {
    Track track;
    int64_t free_ns;
  };

  TraceWriter& trace_;
  Track parent_;
  const char* name_;
  std::vector<Lane> lanes_;
};

template <typename Span>
std::vector<size_t> order_of_starts(const std::vector<Span>& spans) {
  std::vector<size_t> order(spans.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return spans[a].start_ns < spans[b].start_ns; });
  return order;
}

void trace_looks(TraceWriter& trace, Track parent, const Rank& rank) {
  std::optional<Track> windows;
  Lanes phases(trace, parent, "Host phases"), operators(trace, parent, "Host operators"),
      kernels(trace, parent, "Kernels");
  for (const KernelWindow& window : rank.windows) {
    if (window.busy_ns <= 0 && window.kernels.empty()) continue;
    if (!windows) windows = trace.track(parent, "Kernel windows");
    trace.slice(*windows, window.start_ns, window.end_ns - window.start_ns, "kernel window",
                {{"kernels", static_cast<double>(window.kernel_count)},
                 {"busy_ms", static_cast<double>(window.busy_ns) / 1e6}});
    std::vector<std::vector<uint64_t>> from_span(window.spans.size()), to_kernel(window.kernels.size());
    for (size_t i = 0; i < window.kernels.size(); ++i) {
      if (const uint32_t span = window.kernels[i].span - 1; span < from_span.size())
        from_span[span].push_back(to_kernel[i].emplace_back(trace.new_flow()));
    }
    for (const size_t i : order_of_starts(window.spans)) {
      const HostSpan& span = window.spans[i];
      std::string name(span.depth == 1 ? kPhaseNames[static_cast<size_t>(span.phase)] : window.label(span.label));
      if (const Location* line = window.line(span.line)) name += fmt::format(" ({}:{})", line->file, line->line);
      if (span.depth > 0)
        (span.depth == 1 ? phases : operators).add(span.start_ns, span.duration_ns, name, from_span[i]);
    }
    for (const size_t i : order_of_starts(window.kernels)) {
      const Kernel& kernel = window.kernels[i];
      kernels.add(kernel.start_ns, kernel.duration_ns,
                  kernel.name < window.names.size() ? window.names[kernel.name] : "kernel", to_kernel[i]);
    }
  }
}

void trace_gpu_steps(TraceWriter& trace, Track parent, const Rank& rank) {
  for (const auto& [field, name] :
       {std::pair(&GpuStep::busy_ns, "GPU time of a step"), std::pair(&GpuStep::starved_ns, "GPU without work"),
        std::pair(&GpuStep::forward_ns, "GPU time, forward"), std::pair(&GpuStep::backward_ns, "GPU time, backward"),
        std::pair(&GpuStep::optimizer_ns, "GPU time, optimizer")}) {
    CounterTrack counter(trace, parent, name, "ms");
    for (const GpuStep& step : rank.gpu_steps) counter.add(step.time_ns, static_cast<double>(step.*field) / 1e6);
  }
}

void trace_step_counters(TraceWriter& trace, Track parent, const Rank& rank) {
  CounterTrack loss(trace, parent, "Loss", "");
  for (const Step& step : rank.steps) {
    if (step.has_loss) loss.add(step.start_ns, step.loss);
  }
  const auto named = [&](const NamedSeries& series, const char* prefix, const char* unit, double divisor) {
    for (const auto& [name, points] : series) {
      CounterTrack counter(trace, parent, prefix + name, unit);
      for (const Point& point : points) counter.add(step_numbered(rank, point.step).start_ns, point.value / divisor);
    }
  };
  if (rank.steps.empty()) return;
  named(rank.named_phases, "phase/", "ms", 1e6);
  named(rank.scalars, "log/", "", 1);
}

void trace_samples(TraceWriter& trace, Track parent, const Rank& rank) {
  const auto level = [&](const auto& samples, auto field, const char* name, const char* unit) {
    CounterTrack counter(trace, parent, name, unit);
    for (const auto& sample : samples) counter.add(sample.time_ns, sample.*field);
  };
  // A counter holds its value from its time on, and these cover the time since the sample before.
  const auto rate = [&](auto field, const char* name, const char* unit) {
    CounterTrack counter(trace, parent, name, unit);
    for (size_t i = 0; i < rank.sensors.size(); ++i)
      counter.add(i ? rank.sensors[i - 1].time_ns : 0, rank.sensors[i].*field);
  };
  rate(&SensorSample::gpu_busy, "GPU busy", "share");
  rate(&SensorSample::gpu_process_busy, "GPU busy, this process", "share");
  rate(&SensorSample::tensor_active, "Tensor cores active", "share");
  rate(&SensorSample::gpu_power_w, "GPU power", "W");
  level(rank.sensors, &SensorSample::gpu_clock_mhz, "GPU clock", "MHz");
  level(rank.sensors, &SensorSample::gpu_temperature_c, "GPU temperature", "°C");
  level(rank.sensors, &SensorSample::throttle, "GPU throttled", "1 heat + 2 power + 4 other");
  level(rank.sensors, &SensorSample::thermal_pressure, "Thermal pressure", "level");
  rate(&SensorSample::process_cpu_cores, "CPU in use", "cores");
  level(rank.memory, &MemorySample::allocated_bytes, "Memory allocated", "bytes");
  level(rank.memory, &MemorySample::reserved_bytes, "Memory reserved", "bytes");
  level(rank.sensors, &SensorSample::process_bytes, "Memory of the process", "bytes");
  level(rank.sensors, &SensorSample::swap_used_bytes, "Swap in use", "bytes");
}

}  // namespace
}  // namespace torchpulse::exports

namespace torchpulse {

void export_perfetto(const Run& run, const fs::path& file) {
  using namespace exports;
  TraceWriter trace(file);
  trace.slice(trace.track(trace.group("Run"), "Command"), 0, run.info.duration_ns, run.info.name);
  for (const Rank& rank : run.ranks) {
    const Track group = trace.group(fmt::format("{}, rank {}", run.info.name, rank.rank));
    for (const auto add :
         {trace_segments, trace_steps, trace_marks, trace_looks, trace_gpu_steps, trace_step_counters, trace_samples})
      add(trace, group, rank);
  }
  trace.commit();
}

}  // namespace torchpulse
