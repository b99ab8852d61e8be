#include "device/kernel.h"

#include <ATen/EmptyTensor.h>

#include "device/cost.h"
#include "device/generator.h"
#include "device/graphs.h"
#include "device/queue.h"

namespace simulated_mac {
namespace {

// Its tensors are on the meta device: they are only layouts.
struct Plan {
  Values results;
  std::vector<std::pair<size_t, at::Tensor>> resized;  // `out` arguments, by their place among the tensors
  int64_t cost_ns = 0;
};

std::mutex plans_mutex;
auto& plans = *new std::unordered_map<std::string, std::shared_ptr<const Plan>>;

void describe(const c10::IValue& value, bool with_numbers, std::string& text) {
  const auto add = [&](auto number) { text.append(reinterpret_cast<const char*>(&number), sizeof number); };
  add(static_cast<char>(value.isNone() + 2 * value.isTensor() + 4 * value.isInt() + 8 * value.isDouble()));
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    add(tensor.scalar_type());
    add(tensor.device().type());
    add(tensor.unsafeGetTensorImpl()->is_wrapped_number());
    add(tensor.dim());
    for (const int64_t size : tensor.sizes()) add(size);
    for (const int64_t stride : tensor.strides()) add(stride);
  } else if (value.isList()) {
    add(value.toListRef().size());
    for (const c10::IValue& item : value.toListRef()) describe(item, with_numbers, text);
  } else if (value.isString()) {
    text += value.toStringRef();
  } else if (value.isBool()) {
    add(value.toBool());
  } else if (value.isInt() && with_numbers) {
    add(value.toInt());
  } else if (value.isDouble() && with_numbers) {
    add(value.toDouble());
  }
}

// A learning rate changes in every step and shapes nothing. The ends of a range do shape its result.
std::string signature_of(const c10::FunctionSchema& schema, const Values& arguments) {
  std::string text = schema.name() + '.' + schema.overload_name();
  const bool is_range = !arguments.empty() && arguments[0].isScalar();
  for (size_t i = 0; i < arguments.size(); ++i) {
    c10::TypePtr type = schema.arguments()[i].type();
    while (!type->containedTypes().empty()) type = type->containedTypes()[0];
    describe(arguments[i], type->kind() == c10::TypeKind::IntType || (is_range && schema.name().ends_with("range")),
             text);
  }
  return text;
}

bool has_mask(const Values& arguments) {
  for (const c10::IValue& argument : arguments) {
    if (!argument.isOptionalTensorList()) continue;
    for (const at::Tensor& index : tensors_in(argument)) {
      if (index.is_mps() && index.scalar_type() == c10::kBool) return true;
    }
  }
  return false;
}

// The host needs the values: they are the result, or they decide its shape.
bool reads_values(const c10::OperatorHandle& op, const Values& arguments) {
  for (const c10::Argument& result : op.schema().returns()) {
    if (result.type()->kind() != c10::TypeKind::TensorType && result.type()->kind() != c10::TypeKind::ListType)
      return true;
  }
  if (has_mask(arguments) || !op.schema().name().starts_with("aten::")) return true;
  return op.hasTag(at::Tag::dynamic_output_shape) && op.schema().name() != "aten::index";
}

void refuse_cpu_tensors(const c10::FunctionSchema& schema, const Values& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isOptionalTensorList() || schema.arguments()[i].name().ends_with("lengths")) continue;
    for (const at::Tensor& tensor : tensors_in(arguments[i])) {
      TORCH_CHECK(tensor.is_mps() || tensor.dim() == 0 || tensor.numel() == 0,
                  "Expected all tensors to be on the same device, but found at least two devices, mps:0 and ",
                  tensor.device(), "!");
    }
  }
}

// The script may change or free a CPU tensor as soon as the operator returns.
at::Tensor for_cpu_kernel(const at::Tensor& tensor) {
  if (tensor.is_mps()) return alias_of(tensor);
  at::Tensor copy = alias_of(tensor).clone();
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) copy.unsafeGetTensorImpl()->set_wrapped_number(true);
  return copy;
}

Values for_cpu_kernel(const c10::FunctionSchema& schema, const Values& arguments) {
  Values values;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& argument = arguments[i];
    if (argument.isGenerator()) {
      values.emplace_back(cpu_generator_of(argument.toGenerator()));
    } else if (schema.arguments()[i].name() == "generator") {
      values.emplace_back(cpu_generator_of(default_generator()));
    } else if (argument.isDevice()) {
      values.emplace_back(c10::Device(c10::kCPU));
    } else {
      values.push_back(map_tensors(argument, [](const at::Tensor& tensor) { return for_cpu_kernel(tensor); }));
    }
  }
  return values;
}

// The results that are new tensors or plain values; None stands for one that is an argument.
Values call_cpu_kernel(const c10::OperatorHandle& op, Values values) {
  // Most CPUs are very slow at 16-bit products. A GPU, too, sums them in float32.
  const std::vector<at::Tensor> given = tensors_in(values);
  const bool widened = is_product(op.schema().name()) && given[0].itemsize() == 2 && given[0].is_floating_point() &&
                       std::ranges::all_of(given, [&](const auto& one) { return one.dtype() == given[0].dtype(); });
  const auto convert = [&](c10::ScalarType type) {
    for (c10::IValue& value : values) value = map_tensors(value, [&](const at::Tensor& one) { return one.to(type); });
  };
  if (widened) convert(c10::kFloat);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &values);
  if (widened) convert(given[0].scalar_type());
  for (size_t i = 0; i < values.size(); ++i) {
    if (!op.schema().returns()[i].alias_info()) continue;
    if (widened) given.back().resize_as_(values[i].toTensor()).copy_(values[i].toTensor());
    values[i] = {};
  }
  return values;
}

at::Tensor layout_of(const at::Tensor& tensor) {
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == c10::kStrided, "simulated-mac has no sparse tensors");
  if (!tensor.is_non_overlapping_and_dense()) return at::detail::empty_meta(tensor.sizes(), tensor.scalar_type());
  return at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

void resize_arguments(const Plan& plan, const std::vector<at::Tensor>& tensors) {
  for (const auto& [index, layout] : plan.resized)
    tensors[index]
        .resize_(layout.sizes())
        .unsafeGetTensorImpl()
        ->set_sizes_and_strides(layout.sizes(), layout.strides());
}

Values allocate_results(const Plan& plan) {
  Values results;
  for (const c10::IValue& result : plan.results) {
    results.push_back(map_tensors(result, [](const at::Tensor& layout) {
      return device_tensor(layout.sizes(), layout.strides(), layout.scalar_type());
    }));
  }
  return results;
}

std::vector<at::Tensor> aliases_of(std::vector<at::Tensor> tensors) {
  for (at::Tensor& tensor : tensors) tensor = alias_of(tensor);
  return tensors;
}

void fill(const std::vector<at::Tensor>& targets, const std::vector<at::Tensor>& computed) {
  for (size_t i = 0; i < targets.size(); ++i) {
    TORCH_CHECK(computed.size() == targets.size() && computed[i].sizes() == targets[i].sizes(),
                "simulated-mac: the shape of an operator's result depends on its values, and reads_values() missed it");
    targets[i].copy_(computed[i]);
  }
}

int64_t cost_of(const c10::FunctionSchema& schema, const Values& arguments, const Values& results) {
  std::vector<at::Tensor> inputs, outputs = tensors_in(results);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& declared = schema.arguments()[i];
    for (const at::Tensor& tensor : tensors_in(arguments[i])) {
      if (!declared.is_out()) inputs.push_back(tensor);
      if (declared.alias_info()) outputs.push_back(tensor);
    }
  }
  return kernel_cost_ns(schema.name(), inputs, outputs);
}

struct Call {
  std::shared_ptr<const Plan> plan;
  Values results;
  Arithmetic rest;
};

Call first_call(const c10::OperatorHandle& op, const Values& arguments) {
  const Values on_cpu = for_cpu_kernel(op.schema(), arguments);
  Values computed;
  compute_now([&] { computed = call_cpu_kernel(op, on_cpu); });

  auto plan = std::make_shared<Plan>();
  for (const c10::IValue& result : computed) plan->results.push_back(map_tensors(result, layout_of));
  Values results = allocate_results(*plan);
  std::vector<at::Tensor> targets = tensors_in(results), sources = tensors_in(computed);
  const std::vector<at::Tensor> before = tensors_in(arguments), after = tensors_in(on_cpu);
  for (size_t i = 0; i < before.size(); ++i) {
    if (!before[i].is_mps() || (before[i].sizes() == after[i].sizes() && before[i].strides() == after[i].strides()))
      continue;
    plan->resized.emplace_back(i, layout_of(after[i]));
    targets.push_back(before[i]);
    sources.push_back(after[i].clone());
  }
  resize_arguments(*plan, before);
  plan->cost_ns = cost_of(op.schema(), arguments, results);
  return {plan, results, [targets = aliases_of(targets), sources] { fill(targets, sources); }};
}

Call later_call(const c10::OperatorHandle& op, const Values& arguments, const std::shared_ptr<const Plan>& plan) {
  if (!plan->resized.empty()) resize_arguments(*plan, tensors_in(arguments));
  Values results = allocate_results(*plan);
  return {plan, results,
          [op, on_cpu = for_cpu_kernel(op.schema(), arguments), targets = aliases_of(tensors_in(results))] {
            fill(targets, tensors_in(call_cpu_kernel(op, on_cpu)));
          }};
}

Values take_arguments(const c10::FunctionSchema& schema, Values& stack) {
  const auto first = stack.end() - static_cast<ptrdiff_t>(schema.arguments().size());
  Values arguments(std::make_move_iterator(first), std::make_move_iterator(stack.end()));
  stack.erase(first, stack.end());
  return arguments;
}

void push_results(const c10::FunctionSchema& schema, const Values& arguments, const Values& results, Values& stack) {
  for (size_t i = 0; i < results.size(); ++i) {
    stack.push_back(results[i]);
    const c10::AliasInfo* alias = schema.returns()[i].alias_info();
    for (size_t j = 0; alias && j < arguments.size(); ++j) {
      const c10::AliasInfo* given = schema.arguments()[j].alias_info();
      if (given && *given == *alias) stack.back() = arguments[j];
    }
  }
}

}  // namespace

void run_on_gpu(const c10::OperatorHandle& op, Values& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const Values arguments = take_arguments(schema, stack);
  refuse_cpu_tensors(schema, arguments);
  const bool reads = reads_values(op, arguments), is_graph = is_product(schema.name());
  const std::string signature = signature_of(schema, arguments);
  if (is_graph) compile_graph(signature);
  if (reads) commit();

  std::unique_lock lock(plans_mutex);
  const auto known = plans.find(signature);
  const std::shared_ptr<const Plan> plan = reads || known == plans.end() ? nullptr : known->second;
  lock.unlock();
  Call call = plan ? later_call(op, arguments, plan) : first_call(op, arguments);
  if (!plan && !reads) {
    lock.lock();
    plans.emplace(signature, call.plan);
    lock.unlock();
  }

  encode(call.plan->cost_ns, std::move(call.rest));
  if (is_graph) commit();
  if (reads) synchronize();
  push_results(schema, arguments, call.results, stack);
}

void run_on_cpu(const c10::OperatorHandle& op, Values& stack) {
  const Values arguments = take_arguments(op.schema(), stack);
  synchronize();
  const Call call = first_call(op, arguments);
  compute_now(call.rest);
  push_results(op.schema(), arguments, call.results, stack);
}

}  // namespace simulated_mac
