#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/growth.h"
#include "analysis/rules/memory_causes.h"
#include "analysis/rules/rules.h"
#include "base/text.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

double most_workers(const Rank& rank) {
  int64_t most = 0;
  for (const LoaderNote& loader : notes_of<LoaderNote>(rank)) most = std::max(most, loader.num_workers.value_or(0));
  return static_cast<double>(most);
}

}  // namespace

// A worker also copies the parts of the heap that it uses again, so copies count only if the dataset explains them.
std::optional<int64_t> copied_by_workers(const RuleInput& input) {
  constexpr double kLeastCopied = 96 * kMiB;  // by each worker
  const double workers = most_workers(input.rank);
  if (workers <= 0 || !last_note<DatasetObjectsNote>(input.rank)) return std::nullopt;
  int64_t copied = 0;
  for (const SensorSample& sample : input.rank.sensors)
    copied = std::max(copied, sample.workers_copied_bytes.value_or(0));
  return static_cast<double>(copied) >= kLeastCopied * workers ? std::optional(copied) : std::nullopt;
}

Findings worker_memory(const RuleInput& input) {
  constexpr double kLeastGrowth = 256 * kMiB;  // of each worker
  const double workers = most_workers(input.rank);
  if (workers <= 0) return {};
  if (const auto copied = copied_by_workers(input)) {
    const auto objects = last_note<DatasetObjectsNote>(input.rank);
    return {
        {.severity = Severity::warning,
         .location = objects->location ? objects->location : location_of(input.loader),
         .evidence = fmt::format(
             "The DataLoader's workers have grown by {} of pages that they copied from the main "
             "process. `{}` holds {} Python objects, and a worker copies each page whose objects it reads.",
             format_bytes(*copied), printable(objects->name.value_or("")), format_count(objects->items.value_or(0))),
         .advice =
             "Keep the records in a NumPy array, a tensor or an Arrow table, which workers share. Until then, each "
             "further worker adds another copy.",
         .weight = 0.9}};
  }
  const auto growth = growth_of_workers(input);
  if (!growth || growth->last_bytes - growth->first_bytes < kLeastGrowth * workers) return {};
  return {{.severity = Severity::warning,
           .location = location_of(input.loader),
           .evidence = fmt::format("The memory of the DataLoader's workers grows steadily, from {} to {}.",
                                   format_bytes(growth->first_bytes), format_bytes(growth->last_bytes)),
           .advice = "Look for a cache or a list in the Dataset: each worker fills a copy of its own.",
           .weight = 0.9}};
}

}  // namespace torchpulse::rules
