#include <fmt/format.h>

#include "analysis/rules/kernel_mix.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/source_clues.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// No hook ties a kernel to its line, but the source around each sampled line is stored.
std::optional<Location> softmax_line(const Rank& rank) {
  for (const Stack& stack : rank.stacks) {
    Location place = stack.location;
    for (size_t i = 0; i < place.context.size() && stack.phase == Phase::forward; ++i) {
      if (!line_calls(place.context[i], {"softmax("})) continue;
      place.line = place.context_line + static_cast<int>(i);
      return place;
    }
  }
  return std::nullopt;
}

}  // namespace

Findings slow_kernels(const RuleInput& input) {
  constexpr double kBusyShare = 0.7, kCostlySoftmax = 0.08, kFewProducts = 0.5;
  const std::optional<KernelMix> mix = kernel_mix(input.rank);
  if (!mix || !(input.step.gpu >= kBusyShare * input.step.time) || input.step.time <= 0) return {};
  if (mix->softmax < kCostlySoftmax || mix->products >= kFewProducts) return {};
  const std::optional<Location> line = softmax_line(input.rank);
  const bool is_hugging_face = input.framework == Framework::trainer;
  return {
      {.severity = Severity::warning,
       .location = line ? line : location_of(input.slowest_site(Phase::forward)),
       .evidence = fmt::format("The GPU is busy, but only {} of its time goes to matrix products, and {} to softmax "
                               "alone. That is typical of attention that writes out its whole matrix of scores.",
                               format_share(mix->products), format_share(mix->softmax)),
       .advice = fmt::format("If this is attention, use F.scaled_dot_product_attention{}. With nn.MultiheadAttention, "
                             "pass need_weights=False. Otherwise torch.compile can fuse the operations.",
                             is_hugging_face ? ": load the model with attn_implementation=\"sdpa\"" : ""),
       .weight = 1 - mix->products,
       .lost_share = mix->softmax}};
}

}  // namespace torchpulse::rules
