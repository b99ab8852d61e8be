#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "analysis/rules/rules.h"
#include "base/stats.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// A Mac's own desktop keeps its GPU busy some of the time.
constexpr double kNoticeableSharing = 0.15;
constexpr double kHeavySharing = 0.3;
constexpr double kLargeShareOfCard = 0.25;

}  // namespace

Findings gpu_shared(const RuleInput& input) {
  if (!input.on_gpu()) return {};
  std::vector<double> busy, bytes;
  for (const SensorSample& sample : input.steady_sensors()) {
    if (sample.gpu_others_busy) busy.push_back(*sample.gpu_others_busy);
    if (sample.gpu_others_memory_bytes) bytes.push_back(static_cast<double>(*sample.gpu_others_memory_bytes));
  }
  const double share = busy.size() >= 3 ? *mean(busy) : 0;
  const double held = median(bytes).value_or(0);
  const auto limit = static_cast<double>(input.rank.device.memory_limit_bytes.value_or(0));
  const bool crowded = input.on_cuda() && limit > 0 && held >= kLargeShareOfCard * limit;
  if (share < kNoticeableSharing && !crowded) return {};

  Finding finding{.severity = share >= kHeavySharing ? Severity::warning : Severity::info, .weight = share};
  const std::string working = fmt::format("keep this GPU busy {} of the time", format_share(share));
  const std::string holding = fmt::format("hold {} of the GPU's {}", format_bytes(held), format_bytes(limit));
  finding.evidence = fmt::format("Other processes {}.", !crowded                     ? working
                                                        : share < kNoticeableSharing ? holding
                                                                                     : working + " and " + holding);
  finding.advice = fmt::format("`torchpulse top` lists them. Stop them{}.",
                               input.on_cuda() ? ", or pick a free GPU with CUDA_VISIBLE_DEVICES" : " while you train");
  return {finding};
}

}  // namespace torchpulse::rules
