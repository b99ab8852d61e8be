#include "analysis/rules/new_shapes.h"

#include <algorithm>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/span_notes.h"
#include "base/clock.h"

namespace torchpulse::rules {
namespace {

constexpr double kSlowerWhenNew = 1.5;

struct ShapeTimes {
  double steps = 0, time = 0;

  double each() const { return time / steps; }
};

// A search tries every algorithm, and is so slow that a few shapes show it. Its kernels are no necessary work.
bool add_cudnn_search(const RuleInput& input, const ShapeTimes& fresh, const ShapeTimes& known, NewShapes& shapes) {
  constexpr double kFewestSearches = 3, kSlowerWhenSearching = 2, kQuickestSearch = 50 * kMillisecond;
  const bool may_convolve = !input.model || !input.model->has_conv.is_false();
  if (!input.backend.supports(Feature::cudnn_benchmark) || !may_convolve || fresh.steps < kFewestSearches) return false;
  const auto search = switched_on(input, "cudnn-benchmark");
  if (!search) return false;
  if (known.steps > 0) {
    if (fresh.each() < kSlowerWhenSearching * known.each()) return false;
    shapes.slower = {fresh.each(), known.each()};
    // Even without a search, cuDNN makes a plan for each new shape. That took 13 to 21 ms on an H200.
    constexpr double kPlanning = 15 * kMillisecond;
    const double extra = fresh.each() - known.each();
    shapes.lost = std::max(extra - kPlanning, extra / 2) * fresh.steps / (fresh.steps + known.steps);
  } else {
    // A shape may also be new for an input that no convolution sees. The GPU would then be busy as usual.
    if (fresh.each() < kQuickestSearch || input.step.gpu > 0.8 * input.step.time) return false;
    shapes.lost = recoverable(input, fresh.each());
  }
  shapes.search = search;
  return true;
}

}  // namespace

NewShapes new_shapes(const RuleInput& input) {
  NewShapes shapes;
  if (!input.on_gpu()) return shapes;
  for (const Step& step : std::span(input.rank.steps).first(input.summary.warmup_steps))
    shapes.count = std::max(shapes.count, step.shape);
  ShapeTimes fresh, known;
  input.each_steady_step([&](const Step& step, int64_t) {
    // Shapes are numbered as they appear, so one is new if its number is the highest yet.
    ShapeTimes& times = step.shape > shapes.count ? fresh : known;
    shapes.count = std::max(shapes.count, step.shape);
    times.steps += 1;
    times.time += static_cast<double>(step.phase_ns[Phase::forward] + step.phase_ns[Phase::backward]);
  });
  if (add_cudnn_search(input, fresh, known, shapes) || fresh.steps < kManyShapes) return shapes;

  const auto steps = static_cast<double>(input.step.count);
  if (known.steps >= kManyShapes) {
    if (fresh.each() < kSlowerWhenNew * known.each()) return shapes;
    shapes.slower = {fresh.each(), known.each()};
    shapes.lost = recoverable(input, (fresh.each() - known.each()) * fresh.steps / steps);
  } else if (input.on_mps() && input.step.gpu) {
    shapes.lost = recoverable(input, fresh.time / steps);
  }
  return shapes;
}

}  // namespace torchpulse::rules
