#include "present/html/run_timeline.h"

#include <algorithm>
#include <functional>

#include "analysis/smoothed_loss.h"
#include "base/clock.h"
#include "base/units.h"
#include "present/scalars.h"

namespace torchpulse::html {
namespace {

// Marks of one kind are joined if they lie closer than this part of the run.
constexpr double kMarkResolution = 1.0 / 1000;

// To the microsecond, which keeps the numbers in the page short.
double axis_seconds(int64_t ns) {
  const int64_t microseconds = ns / kMicrosecond;
  return static_cast<double>(microseconds) / 1e6;
}

// `read` is a field of the samples, or a function of one.
template <typename Sample, typename Read>
Series sampled(const std::vector<Sample>& samples, Read read, const char* name, const char* colour) {
  Series series(name, colour);
  for (const Sample& sample : samples) {
    if (const auto value = std::invoke(read, sample))
      series.add(axis_seconds(sample.time_ns), static_cast<double>(*value));
  }
  return series;
}

// `read` may give nothing.
template <typename Read>
Series stepwise(const Rank& rank, std::string name, std::string colour, Read read) {
  Series series(std::move(name), std::move(colour));
  for (const Step& step : rank.steps) {
    if (const std::optional<double> value = read(step)) series.add(axis_seconds(step.start_ns), *value);
  }
  return series;
}

double end_of_steps(const Rank& rank) { return rank.steps.empty() ? 0 : axis_seconds(rank.steps.back().end_ns()); }

Chart step_time_chart(const Run& run) {
  Chart chart{"Step time", "ms", {}, end_of_steps(run.main())};
  for (size_t i = 0; i < std::min(run.ranks.size(), kMaxChartedRanks); ++i) {
    const Rank& rank = run.ranks[i];
    chart.series.push_back(stepwise(rank, run.ranks.size() > 1 ? fmt::format("rank {}", rank.rank) : "", nth_colour(i),
                                    [](const Step& step) { return static_cast<double>(step.duration_ns()) / 1e6; }));
  }
  return chart;
}

Chart latency_chart(const Rank& rank) {
  Series series("", nth_colour(0));
  for (const Request& request : inference_requests(rank)) {
    if (!request.has(Request::kUnread))
      series.add(axis_seconds(request.start_ns), static_cast<double>(request.duration_ns) / 1e6);
  }
  return {"Latency", "ms", {std::move(series)}, end_of_steps(rank)};
}

Chart phase_chart(const Rank& rank, const Summary& summary) {
  Chart chart{"Phases", "share", {}, end_of_steps(rank), true};
  std::vector<size_t> shown;
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    if (!(summary.phases[phase] >= 0.001)) continue;
    shown.push_back(phase);
    chart.series.emplace_back(std::string(kPhaseNames[phase]), std::string(kPhaseNames[phase]));
  }
  // A long run is summed here, which is several times quicker than a series taking each step.
  const size_t group = rank.steps.size() / Series::kMaxBuckets + 1;
  for (size_t first = 0; first < rank.steps.size(); first += group) {
    ByPhase<double> sums{};
    for (size_t i = first; i < std::min(first + group, rank.steps.size()); ++i) {
      for (const size_t phase : shown) sums[phase] += static_cast<double>(rank.steps[i].phase_ns[phase]);
    }
    const double x = axis_seconds(rank.steps[first].start_ns);
    for (size_t i = 0; i < shown.size(); ++i) chart.series[i].add(x, sums[shown[i]] / 1e6);
  }
  return chart;
}

Chart loss_chart(const Rank& rank) {
  const auto loss = [](const Step& step) { return step.has_loss ? std::optional(step.loss) : std::nullopt; };
  if (!last_smoothed_loss(rank)) return {"Loss", "", {stepwise(rank, "", "checkpoint", loss)}};
  LossSmoother smoother;
  const auto smoothed = [&](const Step& step) {
    return step.has_loss ? std::optional(smoother.add(step.loss)) : std::nullopt;
  };
  return {"Loss", "", {stepwise(rank, "each step", "other", loss), stepwise(rank, "smoothed", "checkpoint", smoothed)}};
}

Chart busy_chart(const Rank& rank) {
  const bool shared = std::any_of(rank.sensors.begin(), rank.sensors.end(),
                                  [](const SensorSample& sample) { return sample.gpu_others_busy > 0; });
  const auto others = [&](const SensorSample& sample) { return shared ? sample.gpu_others_busy : std::nullopt; };
  Series buffers("by command buffers", "forward");
  for (const GpuStep& step : rank.gpu_steps) {
    const auto busy_ns = static_cast<double>(step.busy_ns);
    buffers.add(axis_seconds(step.time_ns), busy_ns / std::max(busy_ns + static_cast<double>(step.starved_ns), 1.0));
  }
  return {"GPU busy",
          "share",
          {buffers, sampled(rank.sensors, own_gpu_busy, "by sensors", "backward"),
           sampled(rank.sensors, &SensorSample::tensor_active, "tensor cores", "transfer"),
           sampled(rank.sensors, others, "other processes", "sync")}};
}

Chart memory_chart(const Rank& rank) {
  Series process = sampled(rank.sensors, &SensorSample::process_bytes, "process", "other");
  if (process.buckets().empty()) process = sampled(rank.memory, &MemorySample::process_bytes, "process", "other");
  return {"Memory",
          "bytes",
          {sampled(rank.memory, &MemorySample::allocated_bytes, "allocated", "optimizer"),
           sampled(rank.memory, &MemorySample::reserved_bytes, "reserved", "evaluation"), process}};
}

Series at_steps(const Rank& rank, std::span<const Point> points, std::string colour, double scale = 1) {
  Series series("", std::move(colour));
  if (rank.steps.empty()) return series;
  for (const Point& point : points) {
    const int64_t index = std::clamp(point.step, rank.first_step, rank.step_count() - 1) - rank.first_step;
    series.add(axis_seconds(rank.steps[static_cast<size_t>(index)].start_ns), point.value * scale);
  }
  return series;
}

void add_named_phases(std::vector<Chart>& charts, const Rank& rank) {
  size_t count = 0;
  for (const auto& [name, points] : rank.named_phases) {
    if (count == kMaxChartedNames) return;
    charts.push_back({name, "ms", {at_steps(rank, points, nth_colour(count++), 1e-6)}});
  }
}

void add_scalars(std::vector<Chart>& charts, const Rank& rank, bool beside_loss) {
  const std::vector<ShownScalar> scalars = shown_scalars(rank);
  for (size_t i = 0; i < std::min(scalars.size(), kMaxChartedNames); ++i) {
    if (scalars[i].goes_with_loss != beside_loss) continue;
    if (scalars[i].of_optimizer && scalars[i].points.size() < 2) continue;
    charts.push_back({scalars[i].label, "", {at_steps(rank, scalars[i].points, nth_colour(i))}});
  }
}

std::vector<Chart> run_charts(const Run& run, const Summary& summary) {
  const Rank& rank = run.main();
  const auto sensor = [&](const char* title, const char* unit, auto field, const char* colour) {
    return Chart{title, unit, {sampled(rank.sensors, field, "", colour)}};
  };
  std::vector<Chart> charts = {step_time_chart(run), phase_chart(rank, summary), loss_chart(rank)};
  add_scalars(charts, rank, true);
  charts.insert(charts.end(),
                {busy_chart(rank), memory_chart(rank), sensor("GPU power", "W", &SensorSample::gpu_power_w, "data"),
                 sensor("GPU clock", "MHz", &SensorSample::gpu_clock_mhz, "transfer"),
                 sensor("GPU temperature", "°C", &SensorSample::gpu_temperature_c, "sync"),
                 sensor("CPU in use", "cores", &SensorSample::process_cpu_cores, "other")});
  add_named_phases(charts, rank);
  add_scalars(charts, rank, false);
  return charts;
}

std::vector<Mark> step_marks(const Rank& rank, double resolution) {
  std::vector<Mark> marks;
  double next_epoch = 0, next_checkpoint = 0;
  int64_t epoch = 0;
  for (const Step& step : rank.steps) {
    if (step.restart_ns <= 0 && step.phase_ns[Phase::checkpoint] <= 0) continue;
    const double x = axis_seconds(step.start_ns);
    epoch += step.restart_ns > 0;
    if (step.restart_ns > 0 && x >= next_epoch) {
      marks.push_back({"epoch", "epoch " + format_count(epoch), x, x});
      next_epoch = x + resolution;
    }
    if (step.phase_ns[Phase::checkpoint] > 0 && x >= next_checkpoint) {
      marks.push_back({"checkpoint", "checkpoint " + format_duration(step.phase_ns[Phase::checkpoint]), x, x});
      next_checkpoint = x + resolution;
    }
  }
  return marks;
}

const char* throttle_label(const SensorSample& sample) {
  const int64_t bits = sample.throttle.value_or(0);
  if (bits & kThrottledByHeat || sample.thermal_pressure >= 2) return "throttled by heat";
  if (bits & kThrottledByPower) return "held at the power limit";
  if (sample.low_power_mode == 1) return "Low Power Mode";
  return bits ? "throttled" : nullptr;
}

std::vector<Mark> throttle_marks(const Rank& rank, double resolution) {
  std::vector<Mark> marks;
  for (size_t i = 0; i < rank.sensors.size(); ++i) {
    const char* label = throttle_label(rank.sensors[i]);
    if (!label) continue;
    const double from = axis_seconds(rank.sensors[i ? i - 1 : 0].time_ns), to = axis_seconds(rank.sensors[i].time_ns);
    if (!marks.empty() && from - marks.back().to <= resolution) {
      marks.back().to = to;
    } else {
      marks.push_back({"throttled", label, from, to});
    }
  }
  return marks;
}

}  // namespace

Timeline run_timeline(const Run& run, const Report& report) {
  const Rank& rank = run.main();
  Timeline timeline{.axis = "time", .to = axis_seconds(run.info.duration_ns)};
  timeline.charts = run_charts(run, report.summary);
  if (report.hides_steps())
    std::erase_if(timeline.charts,
                  [](const Chart& chart) { return chart.title == "Step time" || chart.title == "Phases"; });
  if (report.infers() && !report.requests->are_unread)
    timeline.charts.insert(timeline.charts.begin(), latency_chart(rank));
  const double resolution = timeline.to * kMarkResolution;
  timeline.marks = throttle_marks(rank, resolution);
  if (rank.steps.empty()) return timeline;

  timeline.from = axis_seconds(rank.steps.front().start_ns);
  // In a run that has not finished well, what came after the last step may be the very thing to see.
  const double last = end_of_steps(rank);
  timeline.to = run.info.status == Status::finished ? last : std::max(last, timeline.to);
  int64_t number = rank.first_step;
  timeline.steps = stepwise(rank, "", "", [&](const Step&) { return static_cast<double>(number++); });
  for (Mark& mark : step_marks(rank, resolution)) timeline.marks.push_back(std::move(mark));
  if (const auto steady = steady_steps(rank, report.summary); !steady.empty() && report.summary.warmup_steps > 0) {
    timeline.steady_from = axis_seconds(steady.front().start_ns);
    timeline.marks.push_back({"warm-up", "warm-up", timeline.from, timeline.steady_from});
  }
  return timeline;
}

}  // namespace torchpulse::html
