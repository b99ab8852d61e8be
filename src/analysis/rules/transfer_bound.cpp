#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr double kManyCopies = 8, kFewBytes = 1024;

std::string copy_advice(const RuleInput& input, double copies, std::optional<double> bytes) {
  if (copies >= kManyCopies)
    return "Stack the tensors on the host and copy them once, and move constants out of the loop.";
  if (bytes > 0 && bytes < kFewBytes)
    return "The copy is small, so its cost is the wait. Make the tensor on the GPU, or once before the loop.";
  const std::string fewer_bytes =
      "Copy fewer bytes: send images as uint8 and convert them on the GPU, or keep data that fits on the GPU.";
  if (!input.backend.supports(Feature::pinned_memory)) return fewer_bytes;
  const bool pinned = input.loader && input.loader->pin_memory.is_true();
  std::string steps = !input.loader ? "Pin the source with .pin_memory()"
                      : pinned      ? "Keep the batches in pinned memory"
                                    : "Set " + input.option(TrainingOption::pin_memory)->phrase("True");
  // Lightning's own copies never block.
  if (const auto option = input.option(TrainingOption::non_blocking)) {
    steps += input.framework == Framework::accelerate ? " and pass " + option->phrase() + " to the Accelerator"
                                                      : " and set " + option->argument();
  } else if (input.framework == Framework::none) {
    steps += " and copy with .to(device, non_blocking=True)";
  }
  return steps + ". " + fewer_bytes;
}

}  // namespace

Findings transfer_bound(const RuleInput& input) {
  const double lost = lost_to_copies(input);
  auto finding = time_finding(input, lost);
  if (!finding) return {};
  finding->evidence = fmt::format("Copies to the GPU leave it idle {}.", share_of_step(input, lost));
  double copies = 0;
  std::optional<double> bytes;
  if (const Site* site = input.slowest_site(Phase::transfer)) {
    copies = input.per_step(static_cast<double>(site->calls));
    bytes = input.per_step(static_cast<double>(site->bytes));
    finding->location = location_of(site);
    finding->evidence +=
        fmt::format(" This line copies {} a step in {}.", format_bytes(*bytes), counted(std::max(copies, 1.0), "call"));
  }
  finding->advice = copy_advice(input, copies, bytes);
  return {*finding};
}

}  // namespace torchpulse::rules
