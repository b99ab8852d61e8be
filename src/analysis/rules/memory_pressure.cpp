#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/growth.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr double kNearlyFullOnMps = 0.9;
constexpr double kNearlyFullOnCuda = 0.95;  // a card does not slow down as it fills
constexpr double kNearlyFullHost = 0.95;
constexpr double kCrowdedHost = 0.85;
constexpr double kLargeShareOfHost = 0.25;
constexpr int64_t kHeavySwapping = 512 * kMiB;

std::optional<Finding> device_pressure(const RuleInput& input) {
  // Metal counts all that the driver holds, cache included; CUDA's allocator gives its cache back when it must.
  const auto used = input.on_mps() ? input.summary.peak_reserved_bytes : input.summary.peak_allocated_bytes;
  auto limit = input.rank.device.memory_limit_bytes;
  const auto noted = last_note<MemoryLimitNote>(input.rank);
  const bool is_capped = noted && noted->cause != "free" && noted->bytes < limit;
  if (is_capped) limit = noted->bytes;
  if (!input.on_gpu() || !used || !(limit > 0)) return std::nullopt;
  int64_t others = 0;
  if (const auto samples = input.steady_sensors(); input.on_cuda() && !is_capped && !samples.empty())
    others = samples.back().gpu_others_memory_bytes.value_or(0);
  const double share = static_cast<double>(*used + others) / static_cast<double>(*limit);
  if (share < (input.on_mps() ? kNearlyFullOnMps : kNearlyFullOnCuda)) return std::nullopt;

  Finding finding{.severity = Severity::warning, .advice = use_less_memory(input), .weight = 0.5};
  const std::string of_limit = fmt::format("{} at its peak, of {}", format_bytes(*used), format_bytes(*limit));
  if (input.on_mps() && is_capped) {
    finding.evidence = fmt::format("The GPU held {} {}.", of_limit, input.memory.limit_words);
  } else if (input.on_mps()) {
    finding.evidence = fmt::format(
        "The GPU held {} that Metal recommends. Beyond that a Mac swaps and slows down long "
        "before PyTorch raises an error.",
        of_limit);
    if (2 * input.summary.peak_allocated_bytes.value_or(*used) < *used)
      finding.advice = "Most of it may be cache: try torch.mps.empty_cache() now and then. " + finding.advice;
  } else {
    finding.evidence = fmt::format("Tensors took {} on the GPU{}. A slightly larger batch will run out of memory.",
                                   of_limit, others > 0 ? ", and other processes hold " + format_bytes(others) : "");
  }
  if (growth_behind_shortage(input, &MemorySample::allocated_bytes)) finding.advice = kStopTheGrowth;
  return finding;
}

std::optional<Finding> host_pressure(const RuleInput& input) {
  if (!(input.info.host_memory_bytes > 0)) return std::nullopt;
  const auto total = static_cast<double>(*input.info.host_memory_bytes);
  int64_t own = 0, swapped = 0, tight = 0, critical = 0;
  std::optional<int64_t> least_swap;
  for (const SensorSample& sample : input.rank.sensors) {
    own = std::max(own, sample.process_bytes.value_or(0) + sample.workers_bytes.value_or(0));
    const double used = static_cast<double>(sample.host_memory_used_bytes.value_or(0)) / total;
    // Linux also reports pressure while it merely makes room in its file cache.
    const bool believable = input.info.system == "macos" || used >= kCrowdedHost;
    tight += used >= kNearlyFullHost || (believable && sample.memory_pressure >= 1);
    critical += believable && sample.memory_pressure >= 2;
    if (!sample.swap_used_bytes) continue;
    least_swap = std::min(least_swap.value_or(*sample.swap_used_bytes), *sample.swap_used_bytes);
    swapped = std::max(swapped, *sample.swap_used_bytes - *least_swap);
  }
  const bool swapping = swapped >= kHeavySwapping;
  if (tight < 3 && !swapping) return std::nullopt;

  // The run's own settings are blamed only if it holds a large part of the memory.
  const bool large = static_cast<double>(own) >= kLargeShareOfHost * total;
  Finding finding{.severity = !large                      ? Severity::info
                              : swapping && critical >= 3 ? Severity::critical
                                                          : Severity::warning,
                  .weight = 0.5};
  finding.evidence = fmt::format("The machine is short of memory{}. This run holds {} of its {}.",
                                 swapping ? fmt::format(" and has swapped out {}", format_bytes(swapped)) : "",
                                 format_bytes(own), format_bytes(total));
  finding.advice = "Close other large programs.";
  if (large && input.workers() > 1) finding.advice += " Use fewer DataLoader workers.";
  if (large) finding.advice += " " + (input.on_cuda() ? "Keep less data on the host." : use_less_memory(input));
  return finding;
}

}  // namespace

Findings memory_pressure(const RuleInput& input) {
  auto device = device_pressure(input);
  const auto host = host_pressure(input);
  if (!device) return host ? Findings{*host} : Findings{};
  if (!host) return {*device};
  if (!input.on_mps()) return {*device, *host};
  // A Mac has one memory for both.
  device->severity = std::max(device->severity, host->severity);
  device->evidence += " " + host->evidence;
  return {*device};
}

}  // namespace torchpulse::rules
