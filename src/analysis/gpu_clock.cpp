#include "analysis/gpu_clock.h"

#include <algorithm>
#include <set>

#include "knowledge/device_kind.h"

namespace torchpulse {
namespace {

// The host blocks once so many wait for the GPU.
constexpr double kQueuedKernels = 1024, kQueuedBuffers = 64;

std::optional<uint32_t> only_shape(const std::set<uint32_t>& shapes) {
  return shapes.size() == 1 ? std::optional(*shapes.begin()) : std::nullopt;
}

constexpr double kMuchLarger = 1.25;

double mean_samples(std::span<const Step> steps) {
  double samples = 0;
  for (const Step& step : steps) samples += step.samples;
  return samples / static_cast<double>(steps.size());
}

bool has_replay(const KernelWindow& window) {
  const auto is_replay = [](const GpuWork& work) { return (work.traits & kGraphReplay) != 0; };
  return std::any_of(window.work.begin(), window.work.end(), is_replay);
}

}  // namespace

std::span<const Step> steps_begun_in(std::span<const Step> steps, const KernelWindow& window) {
  const auto after = [steps](int64_t time_ns) {
    return std::partition_point(steps.begin(), steps.end(), [=](const Step& step) { return step.start_ns <= time_ns; });
  };
  const auto first = after(window.start_ns);
  return {first, std::max(first, after(window.end_ns))};
}

bool is_graphs_warm_up(const Rank& rank, const KernelWindow& window) {
  const auto first_replay = std::find_if(rank.windows.begin(), rank.windows.end(), has_replay);
  return first_replay != rank.windows.end() && window.start_ns < first_replay->start_ns;
}

// A window holds something else if what were steps when it was traced have turned out to be parts of one. Its last
// step may be the run's, which no other follows.
bool times_whole_steps(const Rank& rank, const KernelWindow& window) {
  if (window.busy_ns <= 0 || window.steps <= 0 || rank.steps.empty() || is_graphs_warm_up(rank, window)) return false;
  if (rank.first_step > 0 && window.start_ns < rank.steps.front().start_ns) return true;
  return std::ssize(steps_begun_in(rank.steps, window)) >= std::max<int64_t>(window.steps - 1, 1);
}

std::optional<GpuTime> time_by_kernels(const Rank& rank) {
  struct {
    double busy_ns = 0, copy_ns = 0, kernels = 0, steps = 0, samples = 0, sampled_steps = 0;
  } sum;
  std::set<uint32_t> shapes;
  for (const KernelWindow& window : rank.windows) {
    if (device_kind(rank.device.type) == DeviceKind::mps || !times_whole_steps(rank, window)) continue;
    // A partial load describes the present, for which the latest window stands.
    if (rank.first_step > 0 && window.end_ns < rank.steps.front().start_ns) sum = {};
    sum.busy_ns += static_cast<double>(window.busy_ns);
    sum.copy_ns += static_cast<double>(std::min(window.copy_ns, window.busy_ns));
    sum.kernels += static_cast<double>(window.kernel_count);
    sum.steps += static_cast<double>(window.steps);
    for (const Step& step : steps_begun_in(rank.steps, window)) {
      shapes.insert(step.shape);
      sum.samples += step.samples;
      ++sum.sampled_steps;
    }
  }
  if (sum.steps <= 0) return std::nullopt;
  // If the traced batches were small ones, the GPU is not called idle for that.
  const double usual = mean_samples(rank.steps) * sum.sampled_steps;
  const double scale = sum.samples > 0 && usual > kMuchLarger * sum.samples ? usual / sum.samples : 1;
  if (scale > 1) shapes.clear();
  return GpuTime{scale * sum.busy_ns / sum.steps, scale * sum.copy_ns / sum.steps,
                 kQueuedKernels * sum.steps / std::max(sum.kernels, 1.0), false, only_shape(shapes)};
}

std::optional<GpuTime> time_by_buffers(const Rank& rank, std::span<const Step> steady) {
  constexpr double kMostUntimed = 0.1, kLeastCovered = 0.8;
  if (rank.gpu_steps.empty() || steady.empty()) return std::nullopt;
  // A running process has yet to report its latest buffers.
  const int64_t from_ns = steady.front().start_ns;
  const auto is_reported = [&rank](const Step& step) { return step.start_ns <= rank.gpu_steps.back().time_ns; };
  const auto covered = steady.first(
      static_cast<size_t>(std::partition_point(steady.begin(), steady.end(), is_reported) - steady.begin()));
  if (covered.empty()) return std::nullopt;
  const int64_t to_ns = covered.back().end_ns();
  const auto uncovered_ns = static_cast<double>(steady.back().end_ns() - to_ns);
  if (uncovered_ns > std::max((1 - kLeastCovered) * static_cast<double>(to_ns - from_ns), 3e9)) return std::nullopt;
  double busy_ns = 0, buffers = 0, untimed = 0;
  for (const GpuStep& step : rank.gpu_steps) {
    if (step.time_ns < from_ns || step.time_ns >= to_ns) continue;
    busy_ns += static_cast<double>(step.busy_ns);
    buffers += static_cast<double>(step.buffers);
    untimed += static_cast<double>(step.untimed);
  }
  if (buffers <= 0 || untimed > kMostUntimed * buffers) return std::nullopt;
  std::set<uint32_t> shapes;
  for (size_t i = 0; i < covered.size() && shapes.size() < 2; ++i) shapes.insert(covered[i].shape);
  const auto steps = static_cast<double>(covered.size());
  return GpuTime{busy_ns / steps, 0, kQueuedBuffers * steps / buffers, true, only_shape(shapes)};
}

double GpuPace::length_of(const Step& step) {
  const auto on_host_ns = static_cast<double>(step.duration_ns());
  const double work_ns = step.shape == time_.shape ? time_.busy_ns : on_host_ns;
  const double lead_before_ns = lead_ns_;
  lead_ns_ = std::clamp(lead_ns_ + work_ns - on_host_ns, 0.0, time_.queued_steps * time_.busy_ns);
  return on_host_ns + lead_ns_ - lead_before_ns;
}

}  // namespace torchpulse
