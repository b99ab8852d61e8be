#include "analysis/rules/kernel_mix.h"

#include "analysis/rules/rule_input.h"
#include "base/clock.h"
#include "base/stats.h"

namespace torchpulse::rules {
namespace {

bool is_product_kernel(std::string_view name) {
  return contains_any(name, {"gemm", "gemv", "nvjet", "cutlass", "xmma", "matmul", "conv", "fprop", "dgrad", "wgrad",
                             "flash", "fmha", "sdpa", "attn", "triton_tem", "RNN", "LSTM"});
}

// The kernels for short rows take "is a log-softmax" and "is masked" as their last template arguments.
bool is_softmax_kernel(std::string_view name) {
  if (contains_any(name, {"softmax_warp_"})) return !contains_any(name, {"true, false>"});
  return contains_any(name, {"cunn_SoftMax"}) && !contains_any(name, {"LogSoftMax"});
}

}  // namespace

std::optional<KernelsOfStep> kernels_of_step(const Rank& rank) {
  double kernels = 0, steps = 0, busy = 0;
  for (const KernelWindow& window : rank.windows) {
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
    for (const Kernel& kernel : window.kernels) times.push_back(static_cast<double>(kernel.duration_ns));
  }
  const double usual = median(times).value_or(0);
  return usual <= kTinyKernel ? usual * kernels_of_step(rank).value_or(KernelsOfStep()).count : 0;
}

std::optional<KernelMix> kernel_mix(const Rank& rank) {
  KernelMix mix;
  double total = 0;
  for (const KernelWindow& window : rank.windows) {
    if (window.steps <= 0 || std::ssize(window.kernels) < window.kernel_count / window.steps) continue;
    std::vector<double> by_name(window.names.size());
    for (const Kernel& kernel : window.kernels) {
      if (kernel.name < by_name.size()) by_name[kernel.name] += static_cast<double>(kernel.duration_ns);
    }
    for (size_t i = 0; i < by_name.size(); ++i) {
      total += by_name[i];
      mix.products += is_product_kernel(window.names[i]) ? by_name[i] : 0;
      mix.softmax += is_softmax_kernel(window.names[i]) ? by_name[i] : 0;
    }
  }
  if (total <= 0) return std::nullopt;
  return KernelMix{mix.products / total, mix.softmax / total};
}

}  // namespace torchpulse::rules
