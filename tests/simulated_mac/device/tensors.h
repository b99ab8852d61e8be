// Tensors on `mps` lie in ordinary memory, so a CPU kernel can work on them through an alias.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

#include <vector>

namespace simulated_mac {

using Values = std::vector<c10::IValue>;

// Throws for float64.
at::Tensor device_tensor(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType type);
void refuse_float64(c10::ScalarType type);
// A CPU tensor on the same bytes, which it does not keep alive. If it must grow, it moves to memory of its own.
at::Tensor alias_of(const at::Tensor& tensor);

// These reach into lists, and pass over undefined tensors.
c10::IValue map_tensors(const c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> change);
std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values);

}  // namespace simulated_mac
