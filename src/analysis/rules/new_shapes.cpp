#include "analysis/rules/new_shapes.h"

#include <algorithm>

#include "analysis/rules/lost_time.h"

namespace torchpulse::rules {

NewShapes new_shapes(const RuleInput& input) {
  constexpr double kSlowerWhenNew = 1.5;
  NewShapes shapes;
  if (!input.on_gpu()) return shapes;
  for (const Step& step : std::span(input.rank.steps).first(input.summary.warmup_steps))
    shapes.count = std::max(shapes.count, step.shape);
  double fresh_steps = 0, fresh_time = 0, known_steps = 0, known_time = 0;
  input.each_steady_step([&](const Step& step, int64_t) {
    // Shapes are numbered as they appear, so one is new if its number is the highest yet.
    const bool fresh = step.shape > shapes.count;
    shapes.count = std::max(shapes.count, step.shape);
    (fresh ? fresh_steps : known_steps) += 1;
    (fresh ? fresh_time : known_time) +=
        static_cast<double>(step.phase_ns[Phase::forward] + step.phase_ns[Phase::backward]);
  });
  if (fresh_steps < kManyShapes) return shapes;

  const auto steps = static_cast<double>(input.step.count);
  if (known_steps >= kManyShapes) {
    const NewShapes::Times times{fresh_time / fresh_steps, known_time / known_steps};
    if (times.fresh < kSlowerWhenNew * times.known) return shapes;
    shapes.slower = times;
    shapes.lost = recoverable(input, (times.fresh - times.known) * fresh_steps / steps);
  } else if (input.on_mps() && input.step.gpu) {
    shapes.lost = recoverable(input, fresh_time / steps);
  }
  return shapes;
}

}  // namespace torchpulse::rules
