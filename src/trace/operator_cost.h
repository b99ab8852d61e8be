// The arithmetic and the memory traffic of one operator, from the sizes of its tensors.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "base/operator_traits.h"

namespace torchpulse::trace {

// All zeros for a tensor that is undefined, has no memory of its own, or lies on another device than the look's.
struct TensorFacts {
  const void* storage = nullptr;
  int64_t storage_bytes = 0;
  int64_t elements = 0;
  int64_t element_bytes = 0;
  int rank = 0;  // 0 also if there are too many lengths to list
  std::array<int64_t, 5> lengths{};
  Arithmetic arithmetic = Arithmetic::other;

  // Negative counts from the end. 1 if there is no such dimension.
  double length(int dimension) const {
    const int index = dimension < 0 ? rank + dimension : dimension;
    return index >= 0 && index < rank ? static_cast<double>(lengths[static_cast<size_t>(index)]) : 1;
  }
};
using Tensors = std::span<const TensorFacts>;

// What an operator's name says.
struct OperatorKind {
  // A multiply and an add count as two, as in PyTorch's own counter, and only products, convolutions and attention do.
  using Formula = double (*)(Tensors inputs, Tensors outputs);

  Formula flops = nullptr;
  bool is_custom = false;  // not one of PyTorch's own
  bool is_backward_node = false, accumulates_gradient = false;
  bool is_batched_product = false, is_softmax = false, is_cast = false;
  bool writes_in_place = false, reads_nothing = false, writes_nothing = false, gathers = false;
  bool overwrites_first = false;  // its first input is not read
  std::string_view plain_name;    // a part of the name that it was made from

  static OperatorKind of(std::string_view name);
  // The bytes that it reads and writes, if each tensor is passed over once. 0 for a view.
  double traffic(Tensors inputs, Tensors outputs) const;
};

bool shares_storage(const TensorFacts& tensor, Tensors others);

}  // namespace torchpulse::trace
