#include "analysis/rules/kernel_mix.h"

#include "analysis/gpu_account.h"
#include "analysis/gpu_clock.h"
#include "analysis/rules/rule_input.h"
#include "base/clock.h"
#include "base/stats.h"

namespace torchpulse::rules {
namespace {

bool is_product_kernel(std::string_view name) {
  return contains_any(name, {"gemm", "gemv", "nvjet", "cutlass", "xmma", "matmul", "conv", "fprop", "dgrad", "wgrad",
                             "flash", "fmha", "sdpa", "attn", "triton_tem", "RNN", "LSTM"});
}

}  // namespace

std::optional<KernelsOfStep> kernels_of_step(const Rank& rank) {
  double kernels = 0, steps = 0, busy = 0;
  for (const KernelWindow& window : rank.windows) {
    if (window.busy_ns <= 0 || is_graphs_warm_up(rank, window)) continue;
    kernels += static_cast<double>(window.kernel_count);
    steps += static_cast<double>(window.steps);
    busy += static_cast<double>(window.busy_ns);
  }
  if (kernels <= 0 || steps <= 0) return std::nullopt;
  return KernelsOfStep{kernels / steps, busy / kernels};
}

double time_in_tiny_kernels(const Rank& rank) {
  constexpr double kTinyKernel = 5 * kMicrosecond;
  std::vector<double> times;
  for (const KernelWindow& window : rank.windows) {
    if (is_graphs_warm_up(rank, window)) continue;
    for (const Kernel& kernel : window.kernels) times.push_back(static_cast<double>(kernel.duration_ns));
  }
  const double usual = median(times).value_or(0);
  return usual <= kTinyKernel ? usual * kernels_of_step(rank).value_or(KernelsOfStep()).count : 0;
}

std::optional<double> share_in_products(const Rank& rank) {
  double total = 0, products = 0;
  for (const PlacedWork& work : placed_work(rank)) {
    total += work.time;
    products += work.flops > 0 || is_product_kernel(work.kernel) ? work.time : 0;
  }
  // A run of an earlier release has only a list of its first kernels, which must span a step.
  for (const KernelWindow& window : rank.windows) {
    if (!window.work.empty() || window.steps <= 0 || std::ssize(window.kernels) < window.kernel_count / window.steps)
      continue;
    for (const Kernel& kernel : window.kernels) {
      total += static_cast<double>(kernel.duration_ns);
      products += is_product_kernel(window.name(kernel.name + 1)) ? static_cast<double>(kernel.duration_ns) : 0;
    }
  }
  return total > 0 ? std::optional(products / total) : std::nullopt;
}

}  // namespace torchpulse::rules
