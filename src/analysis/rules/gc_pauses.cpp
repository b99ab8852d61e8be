#include <fmt/format.h>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/span_notes.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

std::optional<Finding> forced_collections(const RuleInput& input) {
  const HiddenCost cost = hidden_cost(input, "forced-gc");
  auto finding = time_finding(input, recoverable(input, cost.time));
  if (!finding) return std::nullopt;
  finding->location = cost.location;
  finding->evidence =
      fmt::format("Garbage collection takes {}. This line calls gc.collect() {}, for {} each time.",
                  share_of_step(input, cost.time), how_often(cost.calls), format_duration(cost.time / cost.calls));
  finding->advice =
      "Remove the gc.collect(): a tensor is freed as soon as nothing refers to it. If memory then grows, something "
      "is held in a reference cycle, and one collection every few hundred steps will do.";
  return finding;
}

std::optional<Finding> automatic_collections(const RuleInput& input) {
  const HiddenCost cost = hidden_cost(input, "automatic-gc");
  auto finding = time_finding(input, recoverable(input, cost.time));
  if (!finding) return std::nullopt;
  finding->location = cost.location;
  finding->evidence = fmt::format("Python's automatic garbage collection takes {}.", share_of_step(input, cost.time));
  const auto heap = last_note<HeapNote>(input.rank);
  if (heap && heap->location && heap->objects) {
    constexpr int64_t kRoundTo = 10'000;
    finding->location = heap->location;
    finding->evidence += fmt::format(" Each full collection visits every object, and this line made about {}.",
                                     format_count((*heap->objects + kRoundTo / 2) / kRoundTo * kRoundTo));
    if (cost.location)
      finding->evidence += fmt::format(" New objects at {} set the collections off.", place_of(*cost.location));
  } else if (cost.location) {
    finding->evidence += " The objects that this line makes set it off.";
  }
  finding->advice =
      "Call gc.freeze() and gc.disable() just before the loop, and gc.collect() every thousand steps or so. Data "
      "that is kept in arrays or tensors, not in lists and dicts, costs the collector nothing.";
  return finding;
}

}  // namespace

Findings gc_pauses(const RuleInput& input) {
  Findings findings;
  if (const auto finding = forced_collections(input)) findings.push_back(*finding);
  if (const auto finding = automatic_collections(input)) findings.push_back(*finding);
  return findings;
}

}  // namespace torchpulse::rules
