#include "device/cost.h"

#include "apple/stand_in/ledger.h"

namespace simulated_mac {
namespace {

constexpr double kLaunchNs = 4000;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

double elements(const at::Tensor& tensor) { return static_cast<double>(tensor.numel()); }

double flops_of(std::string_view name, const std::vector<at::Tensor>& inputs, const std::vector<at::Tensor>& outputs) {
  const auto per_filter = [](const at::Tensor& weight) {
    return elements(weight) / static_cast<double>(std::max<int64_t>(weight.size(0), 1));
  };
  if (name == "aten::convolution") return 2 * elements(outputs[0]) * per_filter(inputs[1]);
  if (name == "aten::convolution_backward") return 4 * elements(inputs[0]) * per_filter(inputs[2]);
  return 2 * elements(inputs[inputs.size() - 2]) * static_cast<double>(inputs.back().size(-1));
}

double bytes_of(const std::vector<at::Tensor>& tensors) {
  size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += std::min(tensor.nbytes(), tensor.storage().nbytes());
  return static_cast<double>(bytes);
}

}  // namespace

bool is_product(std::string_view name) {
  return is_among(name, {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::addbmm", "aten::convolution",
                         "aten::convolution_backward"});
}

int64_t kernel_cost_ns(std::string_view name, const std::vector<at::Tensor>& inputs,
                       const std::vector<at::Tensor>& outputs) {
  static const double gflops = stand_in::mac_setting("GFLOPS"), half_gain = stand_in::mac_setting("HALF_SPEEDUP"),
                      bandwidth = stand_in::mac_setting("BANDWIDTH");
  const bool gathers = is_among(name, {"aten::index", "aten::index_select", "aten::gather", "aten::embedding"});
  double time = (bytes_of(gathers ? outputs : inputs) + bytes_of(outputs)) / bandwidth;
  if (is_product(name))
    time = std::max(time, flops_of(name, inputs, outputs) / gflops / (inputs[0].itemsize() == 2 ? half_gain : 1));
  return static_cast<int64_t>(kLaunchNs + time);
}

}  // namespace simulated_mac
