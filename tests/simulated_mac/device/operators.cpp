// Tells PyTorch's dispatcher what each operator does on `mps`.
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <cstring>
#include <sstream>
#include <unordered_set>

#include "device/cost.h"
#include "device/kernel.h"
#include "device/memory.h"
#include "device/queue.h"

namespace simulated_mac {
namespace {

using at::Tensor;
using std::optional;

std::unordered_set<std::string> missing_kernels;
bool fallback_enabled = false;

Tensor make_empty(c10::IntArrayRef sizes, optional<c10::ScalarType> type, optional<c10::Layout>, optional<c10::Device>,
                  optional<bool>, optional<c10::MemoryFormat> format) {
  refuse_float64(c10::dtype_or_default(type));
  return at::detail::empty_generic(sizes, allocator(), c10::DispatchKeySet(c10::DispatchKey::MPS),
                                   c10::dtype_or_default(type), format);
}

Tensor make_empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, optional<c10::ScalarType> type,
                          optional<c10::Layout>, optional<c10::Device>, optional<bool>) {
  return device_tensor(sizes, strides, c10::dtype_or_default(type));
}

// A blocking copy between the CPU and the GPU waits for the whole queue, in either direction.
Tensor& copy_into(Tensor& to, const Tensor& from, bool non_blocking) {
  TORCH_CHECK_NOT_IMPLEMENTED(!from.is_meta(), "Cannot copy out of meta tensor; no data!");
  if (to.is_meta()) return to;
  TORCH_CHECK(at::is_expandable_to(from.sizes(), to.sizes()), "The size of tensor a (", to.sizes(),
              ") must match the size of tensor b (", from.sizes(), ")");
  if (to.numel() == 0) return to;
  if (from._is_zerotensor()) return to.zero_();
  const c10::impl::ExcludeDispatchKeyGuard no_autograd(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  const Tensor source = non_blocking && from.is_cpu() ? alias_of(from).clone() : alias_of(from);
  encode(kernel_cost_ns("aten::copy_", {from}, {to}), [target = alias_of(to), source] { target.copy_(source); });
  if (to.is_mps() != from.is_mps() && !non_blocking) synchronize();
  if (to.is_cpu() && non_blocking) compute_now();
  return to;
}

// It is a copy, and so a round trip even if the queue is empty.
c10::Scalar read_scalar(const Tensor& tensor) {
  encode(kernel_cost_ns("aten::copy_", {tensor}, {}), [] {});
  synchronize();
  return alias_of(tensor).item();
}

// The CPU's kernel takes no generator, and would draw from the CPU's.
std::tuple<Tensor, Tensor> drop_out(const Tensor& input, double share, optional<bool> train) {
  const double kept = train.value_or(true) ? 1 - share : 1;
  const Tensor mask = at::empty_like(input, input.options().dtype(c10::kBool)).bernoulli_(kept);
  return {input.mul(mask).mul_(kept == 0 ? 0 : 1 / kept), mask};
}

std::tuple<Tensor, Tensor> attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const optional<Tensor>& mask, double dropout, bool causal,
                                  const optional<Tensor>& dropout_mask, optional<double> scale, bool grouped) {
  return at::_scaled_dot_product_attention_math(query, key, value, mask, dropout, causal, dropout_mask, scale, grouped);
}

// The CPU's kernels for these only change a tensor's description.
void describe_anew(const c10::OperatorHandle& op, Values* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

// Growing a storage copies its bytes on the host.
void resize(const c10::OperatorHandle& op, Values* stack) {
  const c10::ArrayRef arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const Tensor& tensor = arguments[0].toTensor();
  if (tensor.storage().nbytes() > 0 && tensor.sizes() != c10::IntArrayRef(arguments[1].toDimVector())) compute_now();
  describe_anew(op, stack);
}

void run_without_kernel(const c10::OperatorHandle& op, Values& stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      fallback_enabled || op.schema().name() == "aten::embedding_renorm_", "The operator '", op.operator_name(),
      "' is not currently implemented for the MPS device. As a temporary fix, you can set the environment variable "
      "`PYTORCH_ENABLE_MPS_FALLBACK=1` to use the CPU as a fallback for this op.");
  TORCH_WARN_ONCE("The operator '", op.operator_name(),
                  "' is not currently supported on the MPS backend and will fall back to run on the CPU. This may have "
                  "performance implications.");
  run_on_cpu(op, stack);
}

bool lacks_kernel(const c10::OperatorHandle& op) {
  const auto& [name, overload] = op.operator_name();
  if (!name.starts_with("aten::")) return !name.starts_with("torchvision::");
  return missing_kernels.contains(name.substr(6) + '.' + overload) || missing_kernels.contains(name.substr(6));
}

void run_operator(const c10::OperatorHandle& op, Values* stack) {
  const auto& results = op.schema().returns();
  if (!results.empty() && results[0].alias_info() && !results[0].alias_info()->isWrite())
    return describe_anew(op, stack);
  // What the simulator does with tensors here is no part of the script's work.
  const at::DisableRecordFunctionGuard unrecorded;
  const c10::impl::ExcludeDispatchKeyGuard no_autograd(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  lacks_kernel(op) ? run_without_kernel(op, *stack) : run_on_gpu(op, *stack);
}

std::vector<std::string> words_of(const char* text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace

// `missing` has names, or names with a dot and an overload. `whole` has the overloads that are one kernel on a Mac,
// but that PyTorch would take apart for an unknown device.
extern "C" [[gnu::visibility("default")]] void simulated_mac_install_operators(const char* missing, const char* whole) {
  using torch::CppFunction;
  for (const std::string& name : words_of(missing)) missing_kernels.insert(name);
  const char* fallback = std::getenv("PYTORCH_ENABLE_MPS_FALLBACK");
  fallback_enabled = fallback && std::atoi(fallback) != 0;

  auto& aten = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::MPS, __FILE__, __LINE__);
  std::unordered_set<std::string> done;
  const auto add = [&](const std::string& name, CppFunction kernel) {
    if (done.insert(name).second) aten.impl(name.c_str(), std::move(kernel));
  };
  add("empty.memory_format", CppFunction(make_empty));
  add("empty_strided", CppFunction(make_empty_strided));
  add("copy_", CppFunction(copy_into));
  add("_local_scalar_dense", CppFunction(read_scalar));
  add("native_dropout", CppFunction(drop_out));
  add("_scaled_dot_product_attention_math_for_mps", CppFunction(attend));
  add("resize_", CppFunction::makeFromBoxedFunction<&resize>());
  for (const char* name :
       {"set_.source_Storage", "set_.source_Storage_storage_offset", "set_.source_Tensor", "is_set_to"})
    add(name, CppFunction::makeFromBoxedFunction<&describe_anew>());
  add("record_stream", CppFunction(+[](Tensor&, c10::Stream) {}));
  for (const std::string& name : words_of(whole)) add(name, CppFunction::makeFromBoxedFunction<&run_operator>());

  auto& all = *new torch::Library(torch::Library::IMPL, "_", c10::DispatchKey::MPS, __FILE__, __LINE__);
  all.fallback(CppFunction::makeFromBoxedFunction<&run_operator>());
}

}  // namespace simulated_mac
