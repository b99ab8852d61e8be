#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr double kManyCopies = 8;

std::string copy_advice(const RuleInput& input, double copies) {
  if (copies >= kManyCopies)
    return "Stack the tensors on the host and copy them once, and move constants out of the loop.";
  const std::string fewer_bytes =
      "Copy fewer bytes: send images as uint8 and convert them on the GPU, or keep data that fits on the GPU.";
  // On MPS pinning does nothing, and a copy that does not block can read memory that was already reused.
  if (input.on_mps()) return fewer_bytes;
  const bool pinned = input.loader && input.loader->pin_memory.is_true();
  std::string steps = !input.loader ? "Pin the source with .pin_memory()"
                      : pinned      ? "Keep the batches in pinned memory"
                                    : "Set " + loader_option(input, "pin_memory", "True");
  switch (input.framework) {
    case Framework::trainer:
      steps += " and set accelerator_config={\"non_blocking\": True}";
      break;
    case Framework::accelerate:
      steps += " and pass DataLoaderConfiguration(non_blocking=True) to the Accelerator";
      break;
    case Framework::none:
      steps += " and copy with .to(device, non_blocking=True)";
      break;
    case Framework::lightning:  // never blocks
      break;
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
  if (const Site* site = input.slowest_site(Phase::transfer)) {
    copies = input.per_step(static_cast<double>(site->calls));
    finding->location = location_of(site);
    finding->evidence += fmt::format(" This line copies {} a step in {}.",
                                     format_bytes(input.per_step(static_cast<double>(site->bytes))),
                                     counted(std::max(copies, 1.0), "call"));
  }
  finding->advice = copy_advice(input, copies);
  return {*finding};
}

}  // namespace torchpulse::rules
