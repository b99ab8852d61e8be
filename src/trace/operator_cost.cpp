#include "trace/operator_cost.h"

#include <algorithm>
#include <initializer_list>

namespace torchpulse::trace {
namespace {

const TensorFacts& tensor_at(Tensors tensors, size_t index) {
  static constexpr TensorFacts kAbsent;
  return index < tensors.size() ? tensors[index] : kAbsent;
}

double elements_at(Tensors tensors, size_t index) { return static_cast<double>(tensor_at(tensors, index).elements); }

// A backward operator gives an undefined tensor for a gradient that is not wanted.
double wanted_gradients(Tensors outputs) { return (elements_at(outputs, 0) > 0) + (elements_at(outputs, 1) > 0); }

template <size_t Left>
double product_flops(Tensors inputs, Tensors outputs) {
  return 2 * elements_at(outputs, 0) * tensor_at(inputs, Left).length(-1);
}

double linear_backward_flops(Tensors inputs, Tensors outputs) {
  return wanted_gradients(outputs) * 2 * elements_at(inputs, 1) * tensor_at(inputs, 0).length(-1);
}

// A filter is applied once for each element of the output, or of the input if the convolution is transposed. That side
// has as many channels as there are filters; if both have, it is the smaller.
double filtering_flops(const TensorFacts& image, const TensorFacts& weight, const TensorFacts& output) {
  const double filters = std::max(weight.length(0), 1.0);
  const bool image_fits = image.length(1) == filters, output_fits = output.length(1) == filters;
  const bool is_transposed = image_fits && (!output_fits || image.elements < output.elements);
  return 2 * static_cast<double>((is_transposed ? image : output).elements) * static_cast<double>(weight.elements) /
         filters;
}

double convolution_flops(Tensors inputs, Tensors outputs) {
  return filtering_flops(tensor_at(inputs, 0), tensor_at(inputs, 1), tensor_at(outputs, 0));
}

double convolution_backward_flops(Tensors inputs, Tensors outputs) {
  return wanted_gradients(outputs) * filtering_flops(tensor_at(inputs, 1), tensor_at(inputs, 2), tensor_at(inputs, 0));
}

// The backward pass has the output's gradient first, and computes the scores again.
template <bool IsBackward>
double attention_flops(Tensors inputs, Tensors /*outputs*/) {
  const TensorFacts &key = tensor_at(inputs, IsBackward + 1), &value = tensor_at(inputs, IsBackward + 2);
  const double scores = elements_at(inputs, IsBackward) / std::max(key.length(-1), 1.0) * key.length(-2);
  return 2 * scores * ((IsBackward ? 3 : 1) * key.length(-1) + (IsBackward ? 2 : 1) * value.length(-1));
}

// The second tensor holds all weights, each of which meets every token.
template <int Passes>
double recurrent_flops(Tensors inputs, Tensors /*outputs*/) {
  return Passes * 2 * elements_at(inputs, 0) / std::max(tensor_at(inputs, 0).length(-1), 1.0) * elements_at(inputs, 1);
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

OperatorKind::Formula formula_for(std::string_view name) {
  if (is_among(name, {"mm", "bmm", "mv", "linear", "_scaled_mm", "_int_mm"})) return product_flops<0>;
  if (is_among(name, {"addmm", "addmm_", "baddbmm", "addmv", "_addmm_activation"})) return product_flops<1>;
  if (name == "linear_backward") return linear_backward_flops;
  if (name == "convolution") return convolution_flops;
  if (name == "convolution_backward") return convolution_backward_flops;
  if (name == "_cudnn_rnn") return recurrent_flops<1>;
  if (name == "_cudnn_rnn_backward") return recurrent_flops<2>;
  if (!name.starts_with("_scaled_dot_product")) return nullptr;
  return name.ends_with("_backward") ? attention_flops<true> : attention_flops<false>;
}

// An expanded tensor has more elements than memory.
double bytes_in(Tensors tensors) {
  double bytes = 0;
  for (const TensorFacts& tensor : tensors) {
    bytes += std::min(static_cast<double>(tensor.elements) * static_cast<double>(tensor.element_bytes),
                      static_cast<double>(tensor.storage_bytes));
  }
  return bytes;
}

}  // namespace

OperatorKind OperatorKind::of(std::string_view name) {
  constexpr std::string_view kNode = "autograd::engine::evaluate_function: ", kOwn = "aten::";
  if (name.starts_with(kNode)) {
    name.remove_prefix(kNode.size());
    return {.is_backward_node = true,
            .accumulates_gradient = name.ends_with("AccumulateGrad"),
            .plain_name = name.substr(name.rfind(':') + 1)};
  }
  if (!name.starts_with(kOwn)) return {.is_custom = true, .plain_name = name};
  name.remove_prefix(kOwn.size());
  const bool is_empty = name.starts_with("empty") || name.starts_with("new_empty");
  const bool only_describes =
      is_among(name, {"resize_", "as_strided_", "unsqueeze_", "squeeze_", "transpose_", "t_", "set_", "detach_"});
  return {.flops = formula_for(name),
          .is_batched_product = name == "bmm" || name == "baddbmm",
          .is_softmax = is_among(name, {"_softmax", "_safe_softmax", "_masked_softmax"}),
          .is_cast = name == "_to_copy",
          .writes_in_place = name.ends_with('_'),
          .reads_nothing = name.ends_with("_like") || name.starts_with("new_") || is_among(name, {"fill_", "zero_"}),
          .writes_nothing = is_empty || only_describes,
          .gathers = is_among(name, {"embedding", "index", "index_select", "gather", "take"}),
          .overwrites_first = name == "copy_",
          .plain_name = name};
}

bool shares_storage(const TensorFacts& tensor, Tensors others) {
  return tensor.storage &&
         std::any_of(others.begin(), others.end(), [&](const TensorFacts& it) { return it.storage == tensor.storage; });
}

double OperatorKind::traffic(Tensors inputs, Tensors outputs) const {
  const bool is_view = !writes_in_place && !flops && shares_storage(tensor_at(outputs, 0), inputs);
  if (is_backward_node || is_custom || writes_nothing || is_view || bytes_in(outputs) == 0) return 0;
  const Tensors read = gathers ? outputs : inputs.subspan(overwrites_first && !inputs.empty() ? 1 : 0);
  return bytes_in(outputs) + (reads_nothing ? 0 : bytes_in(read));
}

}  // namespace torchpulse::trace
