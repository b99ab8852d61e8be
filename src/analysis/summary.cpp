#include "analysis/summary.h"

#include <algorithm>
#include <cmath>

#include "analysis/gpu_clock.h"
#include "analysis/ops.h"
#include "base/clock.h"
#include "base/stats.h"
#include "knowledge/device_kind.h"

namespace torchpulse {
namespace {

// The first steps allocate, compile and tune. A tenth of a short run is left out, at least one step and at most five,
// and with them any of the first few that is far slower than every step of the second half.
size_t count_warmup(const Rank& rank) {
  constexpr size_t kUsual = 5, kSearched = 20, kCompared = 2000;
  constexpr int64_t kFarSlower = 3;
  const size_t count = rank.steps.size();
  if (rank.first_step > 0 || count < 2) return 0;
  size_t warmup = std::clamp<size_t>(count / 10, 1, kUsual);
  int64_t slowest = 0;
  for (size_t i = count / 2; i < std::min(count, count / 2 + kCompared); ++i) {
    slowest = std::max(slowest, rank.steps[i].duration_ns());
  }
  for (size_t i = warmup; i < std::min(kSearched, count / 3); ++i) {
    const Step& step = rank.steps[i];
    const int64_t work =
        step.phase_ns[Phase::forward] + step.phase_ns[Phase::backward] + step.phase_ns[Phase::optimizer];
    if (work / kFarSlower > slowest) warmup = i + 1;
  }
  // So are the steps up to the end of an --ops window, which slows its own.
  const auto after_ops = static_cast<size_t>(std::max<int64_t>(0, ops_steps(rank).last + 1));
  return after_ops < count ? std::max(warmup, after_ops) : warmup;
}

// The most common size: an epoch's last batch is often short.
std::optional<int64_t> usual_batch(std::span<const Step> steps) {
  constexpr size_t kCounted = 4096;
  std::map<uint32_t, int> counts;
  for (const Step& step : steps.last(std::min(steps.size(), kCounted))) {
    if (step.samples > 0) ++counts[step.samples];
  }
  const auto most =
      std::max_element(counts.rbegin(), counts.rend(), [](auto& a, auto& b) { return a.second < b.second; });
  return most == counts.rend() ? std::nullopt : std::optional<int64_t>(most->first);
}

constexpr std::array kModelPhases = {Phase::forward, Phase::backward, Phase::optimizer};

double model_time(std::span<const Step> steps) {
  double total = 0;
  for (const Step& step : steps) {
    for (const Phase phase : kModelPhases) total += static_cast<double>(step.phase_ns[phase]);
  }
  return total;
}

void measure_tracing(const Rank& rank, std::span<const Step> steady, Summary& summary) {
  constexpr size_t kMostTraced = 3;  // one in so many, so that the others are a measure
  std::vector<int64_t> starts;
  double traced_ns = 0, traced_whole_ns = 0, whole_ns = 0;
  for (const KernelWindow& window : rank.windows) {
    const auto traced = steps_begun_in(steady, window);
    if ((starts.size() + traced.size()) * kMostTraced > steady.size()) return;
    for (const Step& step : traced) {
      starts.push_back(step.start_ns);
      traced_whole_ns += static_cast<double>(step.duration_ns());
    }
    traced_ns += model_time(traced);
  }
  if (traced_ns <= 0) return;
  for (const Step& step : steady) whole_ns += static_cast<double>(step.duration_ns());
  const double per_other = static_cast<double>(starts.size()) / static_cast<double>(steady.size() - starts.size());
  // Where the host waits for the GPU anyway, a slower model only shortens that wait.
  const double added_ns = std::min(traced_ns - (model_time(steady) - traced_ns) * per_other,
                                   traced_whole_ns - (whole_ns - traced_whole_ns) * per_other);
  summary.traced_factor = std::clamp(1 - added_ns / traced_ns, 0.0, 1.0);
  std::sort(starts.begin(), starts.end());
  summary.traced_starts_ns = std::move(starts);
}

void summarize_steps(std::span<const Step> warmup, std::span<const Step> steps, const std::optional<GpuTime>& gpu,
                     Summary& summary) {
  GpuPace pace(gpu);
  // The host may have gained its lead before the first steady step.
  for (const Step& step : warmup) pace.length_of(step);
  std::vector<double> durations;
  durations.reserve(steps.size());
  ByPhase<double> totals{};
  double total = 0, on_host = 0, samples = 0, time_with_samples = 0;
  for (const Step& recorded : steps) {
    const Step step = summary.without_tracing(recorded);
    for (size_t phase = 0; phase < kPhaseCount; ++phase) totals[phase] += static_cast<double>(step.phase_ns[phase]);
    const double duration = durations.emplace_back(pace.length_of(step));
    on_host += static_cast<double>(step.duration_ns());
    total += duration;
    samples += step.samples;
    if (step.samples > 0) time_with_samples += duration;
  }
  if (on_host <= 0) return;
  for (size_t phase = 0; phase < kPhaseCount; ++phase) summary.phases[phase] = totals[phase] / on_host;
  summary.mean_ms = total / static_cast<double>(durations.size()) / kMillisecond;
  summary.median_ms = *quantile_in_place(durations, 0.5) / kMillisecond;
  summary.p95_ms = *quantile_in_place(durations, 0.95) / kMillisecond;
  summary.batch_size = usual_batch(steps);
  if (time_with_samples > 0) summary.samples_per_s = samples / time_with_samples * kSecond;
}

// The mean of a reading over a stretch of time. Each sample counts for the part of its interval inside the stretch.
template <typename Read>
std::optional<double> mean_between(const Rank& rank, int64_t from, int64_t to, Read read) {
  double sum = 0, covered = 0;
  int64_t previous = 0;
  for (const SensorSample& sample : rank.sensors) {
    const auto overlap = static_cast<double>(std::min(sample.time_ns, to) - std::max(previous, from));
    previous = sample.time_ns;
    const std::optional<double> value = read(sample);
    if (overlap <= 0 || !value || !std::isfinite(*value)) continue;
    sum += *value * overlap;
    covered += overlap;
  }
  return covered > 0 ? std::optional(sum / covered) : std::nullopt;
}

// A Mac's driver may book a process's time late, or only in part. A GPU that is always at work near its top clock, and
// for no other process, works for this one. A lower clock would leave that open: short kernels also keep it switched
// on.
std::optional<double> busy_by_exclusion(const Rank& rank, int64_t from, int64_t to) {
  constexpr double kNearlyAll = 0.9, kDesktop = 0.15;
  const auto mean_of = [&](auto reading) {
    return mean_between(rank, from, to, [reading](const SensorSample& sample) { return sample.*reading; });
  };
  const auto whole = mean_of(&SensorSample::gpu_busy), others = mean_of(&SensorSample::gpu_others_busy);
  const auto clock = mean_of(&SensorSample::gpu_clock_mhz), top = rank.device.max_clock_mhz;
  if (device_kind(rank.device.type) != DeviceKind::mps || !whole || !others || !clock || !top) return std::nullopt;
  if (*whole < kNearlyAll || *clock < kNearlyAll * *top || *others > kDesktop) return std::nullopt;
  return *whole - *others;
}

// A reading covers up to a fifth of a second, and can come as late. A shorter stretch would be mostly its edges.
constexpr int64_t kShortestSensed = 500 * kMillisecond;

// Some of Metal's commits may go past the hook. The driver's counter for the process then shows far more work.
std::optional<GpuTime> timed_gpu(const Rank& rank, std::span<const Step> steady, Summary& summary) {
  constexpr double kLeastSeen = 0.5, kSlight = 0.1;
  if (!is_known_gpu(device_kind(rank.device.type))) return std::nullopt;
  const std::optional<GpuTime> buffers = time_by_buffers(rank, steady);
  if (!buffers) return time_by_kernels(rank);
  const int64_t from = steady.front().start_ns, to = steady.back().end_ns();
  const auto counted = mean_between(rank, from, to, [](const SensorSample& sample) { return sample.gpu_process_busy; });
  const double seen =
      buffers->busy_ns * static_cast<double>(steady.size()) / static_cast<double>(std::max<int64_t>(to - from, 1));
  summary.doubts_buffers = to - from >= kShortestSensed && counted > kSlight &&
                           seen < (to - from >= 4 * kShortestSensed ? kLeastSeen : kLeastSeen / 2) * *counted;
  return summary.doubts_buffers ? std::nullopt : buffers;
}

void summarize_gpu(const Rank& rank, std::span<const Step> steady, const std::optional<GpuTime>& gpu,
                   Summary& summary) {
  if (!is_known_gpu(device_kind(rank.device.type)) || steady.empty()) return;
  const int64_t from = steady.front().start_ns, to = steady.back().end_ns();
  // The GPU's time in a step, over the step's time in the whole run. A window's own wall time would not do: tracing
  // slows the host, and a window misses what happens only every so many steps.
  const double untimed_share = gpu && !gpu->has_evaluation ? summary.phases[Phase::evaluation] : 0;
  if (const double step_ns = summary.mean_ms.value_or(0) * kMillisecond * (1 - untimed_share); gpu && step_ns > 0) {
    summary.gpu_busy = std::min(1.0, gpu->busy_ns / step_ns);
    summary.gpu_copying = *summary.gpu_busy * gpu->copy_ns / std::max(gpu->busy_ns, 1.0);
    summary.gpu_source = gpu->has_evaluation ? "command-buffers" : "kernels";
  }
  // NVIDIA's driver gives only its latest period, so a reading from after the loop's end says nothing of the loop.
  const int64_t latest_ns = device_kind(rank.device.type) == DeviceKind::cuda ? to + kShortestSensed / 2 : INT64_MAX;
  // The whole device's figure holds other programs' work too, so the two are never mixed.
  for (const auto reading : {&SensorSample::gpu_process_busy, &SensorSample::gpu_busy}) {
    if (summary.gpu_busy || to - from < kShortestSensed) break;
    const auto read = [&](const SensorSample& sample) {
      return sample.time_ns <= latest_ns ? sample.*reading : std::nullopt;
    };
    summary.gpu_busy = mean_between(rank, from, to, read);
    if (summary.gpu_busy) summary.gpu_source = "sensors";
  }
  if (summary.gpu_source == "sensors") summary.gpu_busy = std::max(summary.gpu_busy, busy_by_exclusion(rank, from, to));
  const auto power = [](const SensorSample& sample) { return sample.gpu_power_w; };
  summary.power_w = mean_between(rank, from, to, power);
  if (!summary.power_w) return;
  summary.energy_per_step_j = *summary.power_w * summary.mean_ms.value_or(0) / 1000;
  const int64_t start = rank.steps.front().start_ns;
  summary.energy_j = mean_between(rank, start, to, power).value_or(0) * static_cast<double>(to - start) / kSecond;
}

void raise_peak(std::optional<int64_t>& peak, std::optional<int64_t> value) { peak = std::max(peak, value); }

void summarize_memory(const Rank& rank, std::span<const Step> steady, Summary& summary) {
  add_memory_peaks(rank, summary);
  std::vector<double> steps, bytes;
  for (const MemorySample& sample : rank.memory) {
    const auto used = is_known_gpu(device_kind(rank.device.type)) ? sample.allocated_bytes : sample.process_bytes;
    if (!used || steady.empty() || sample.time_ns < steady.front().start_ns || sample.time_ns > steady.back().end_ns())
      continue;
    steps.push_back(static_cast<double>(sample.step));
    bytes.push_back(static_cast<double>(*used));
  }
  if (steps.size() >= 3) summary.growth_bytes_per_step = robust_slope(steps, bytes);
}

}  // namespace

Step Summary::without_tracing(Step step) const {
  if (!std::binary_search(traced_starts_ns.begin(), traced_starts_ns.end(), step.start_ns)) return step;
  for (const Phase phase : kModelPhases)
    step.phase_ns[phase] = std::llround(static_cast<double>(step.phase_ns[phase]) * traced_factor);
  return step;
}

void add_memory_peaks(const Rank& rank, Summary& summary) {
  raise_peak(summary.peak_process_bytes, rank.peak_process_bytes);
  for (const MemorySample& sample : rank.memory) {
    raise_peak(summary.peak_allocated_bytes, std::max(sample.allocated_bytes, sample.peak_allocated_bytes));
    raise_peak(summary.peak_reserved_bytes, std::max(sample.reserved_bytes, sample.peak_reserved_bytes));
    raise_peak(summary.peak_process_bytes, sample.process_bytes);
  }
  // MPS has no peak of what it reserves, and the samples may have missed that.
  if (summary.peak_reserved_bytes) raise_peak(summary.peak_reserved_bytes, summary.peak_allocated_bytes);
  for (const SensorSample& sample : rank.sensors) {
    raise_peak(summary.peak_process_bytes, sample.process_bytes);
    raise_peak(summary.peak_workers_bytes, sample.workers_bytes);
  }
}

std::optional<double> own_gpu_busy(const SensorSample& sample) {
  return sample.gpu_process_busy ? sample.gpu_process_busy : sample.gpu_busy;
}

Summary summarize(const Rank& rank) {
  Summary summary;
  summary.step_count = rank.step_count();
  summary.warmup_steps = count_warmup(rank);
  const auto steady = steady_steps(rank, summary);
  measure_tracing(rank, steady, summary);
  const std::optional<GpuTime> gpu = timed_gpu(rank, steady, summary);
  summarize_steps(std::span(rank.steps).first(summary.warmup_steps), steady, gpu, summary);
  summarize_gpu(rank, steady, gpu, summary);
  summarize_memory(rank, steady, summary);

  const auto has_loss = [](const Step& step) { return step.has_loss; };
  const auto first = std::find_if(rank.steps.begin(), rank.steps.end(), has_loss);
  if (first != rank.steps.end()) {
    summary.first_loss = first->loss;
    summary.last_loss = std::find_if(rank.steps.rbegin(), rank.steps.rend(), has_loss)->loss;
  }
  return summary;
}

}  // namespace torchpulse
