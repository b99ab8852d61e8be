#include "probe/batch.h"
#include "probe/hooks.h"
#include "probe/notes.h"
#include "probe/spans.h"

namespace torchpulse::probe {
namespace {

constexpr int64_t kLongestAccumulation = 1024;

bool inside_forward() { return state.now.depth > 0 && state.now.spans[state.now.depth - 1] == Call::forward; }

bool gradients_enabled() {
  return quietly(PyObject_CallNoArgs(state.callbacks.is_grad_enabled.get())).get() == Py_True;
}

// Described on its first call and once more when its settings have settled. Null if that was interrupted.
const ModuleFacts* facts_of(PyObject* module, bool gradients) {
  constexpr size_t kMaxModules = 4096;
  constexpr int kSettledCall = 4, kInnerCalls = 32;
  Recording& now = state.now;
  if (now.modules.size() > kMaxModules) now.modules.clear();
  const auto key = reinterpret_cast<uintptr_t>(module) + gradients;
  ModuleFacts* facts = &now.modules[key];
  if (facts->type != Py_TYPE(module)) *facts = {Py_TYPE(module), static_cast<int64_t>(key >> 1)};
  if (facts->calls >= kSettledCall) return facts;
  if (++facts->calls == 1 || (facts->calls == kSettledCall && facts->is_model)) {
    const Ref is_model = call_back(state.callbacks.describe_model.get(), module);
    if (!is_model) return nullptr;
    facts = &now.modules[key];
    facts->is_model = is_model.get() == Py_True;
    now.inner_calls_to_see = facts->is_model ? kInnerCalls : 0;
  }
  return facts;
}

uint32_t shape_number(const Batch& batch) {
  constexpr size_t kMaxShapes = 65536, kDescribed = 64;
  auto& shapes = state.now.shapes;
  if (batch.empty()) return 0;
  if (batch.shape_hash() == state.now.last_shape_hash) return state.now.last_shape;
  if (const auto known = shapes.find(batch.shape_hash()); known != shapes.end()) {
    state.now.last_shape_hash = known->first;
    return state.now.last_shape = known->second;
  }
  const auto number = static_cast<uint32_t>(shapes.size() + 1);
  if (number <= kMaxShapes) shapes[batch.shape_hash()] = number;
  if (number <= kDescribed) emit_text({.type = Type::note}, shape_note(number, batch.shape_text()));
  return number;
}

PyObject* run_forward(const Invocation& call, const Event& event) {
  const uint8_t depth = enter_span(event);
  PyObject* result = call.proceed();
  leave_span(depth, result ? 0 : wire::kFailed);
  state.now.inner_calls_to_see = 0;
  if (!result || !(event.flags & wire::kModel)) return result;
  return unless_interrupted(after_evidence(Evidence::forward, event.a), result);
}

bool backward_option(const Invocation& call, Py_ssize_t index, PyObject* name) {
  PyObject* value = call.argument(index);
  return (value ? value : call.keyword(name)) == Py_True;
}

bool is_quotient(PyObject* loss) {
  const Ref node = attribute(loss, TORCHPULSE_NAME("grad_fn"));
  if (!node) return false;
  const Ref name = attribute(reinterpret_cast<PyObject*>(Py_TYPE(node.get())), TORCHPULSE_NAME("__name__"));
  return text_of(name.get()).starts_with("DivBackward");
}

// By its parameters, so that a script that makes a new optimizer for each step or stage still has one.
int64_t optimizer_identity(PyObject* optimizer) {
  const auto first_of = [](PyObject* list) {
    return list && PyList_CheckExact(list) && Py_SIZE(list) > 0 ? PyList_GetItem(list, 0) : nullptr;
  };
  const Ref groups = attribute(optimizer, TORCHPULSE_NAME("param_groups"));
  PyObject* group = first_of(groups.get());
  PyObject* parameters = group && PyDict_Check(group) ? PyDict_GetItem(group, TORCHPULSE_NAME("params")) : nullptr;
  PyObject* parameter = first_of(parameters);
  if (!parameter) return reinterpret_cast<intptr_t>(optimizer);
  return reinterpret_cast<intptr_t>(parameter) ^ (Py_SIZE(parameters) & 0x3FFF) << 48;
}

// An optimizer that has made every step for long is asked only now and then.
int64_t usual_identity(PyObject* optimizer) {
  constexpr int64_t kSettled = 64, kCheckEvery = 61;
  Recording& now = state.now;
  now.optimizer_streak = std::exchange(now.optimizer_object, optimizer) == optimizer ? now.optimizer_streak + 1 : 0;
  const bool trusted = now.optimizer_streak > kSettled && now.optimizer_streak % kCheckEvery != 0;
  return trusted ? now.optimizer : optimizer_identity(optimizer);
}

// The depth of the open optimizer span, or the current depth if there is none.
uint8_t optimizer_depth() {
  const Recording& now = state.now;
  return static_cast<uint8_t>(std::find(now.spans.begin(), now.spans.begin() + now.depth, Call::step) -
                              now.spans.begin());
}

struct LoaderFacts {
  int64_t identity = 0;
  uint32_t batch_size = 0;  // that it was asked for, or 0
};

// Of a loader or its iterator, which keeps no reference to it. A loader is known by its dataset, batch size and order:
// so one that is made anew for each epoch stays the same, and one that evaluates on the training set is another.
LoaderFacts loader_facts(PyObject* owner, PyObject* dataset_name) {
  const Ref batches = attribute(owner, TORCHPULSE_NAME("_index_sampler"));
  const Ref order = attribute(batches.get(), TORCHPULSE_NAME("sampler"));
  const auto size = static_cast<uint32_t>(integer_or(attribute(batches.get(), TORCHPULSE_NAME("batch_size")).get(), 0));
  const uint64_t manner =
      (reinterpret_cast<uintptr_t>(order ? Py_TYPE(order.get()) : nullptr) + size) * 0x9E3779B97F4A7C15;
  const uint64_t dataset = reinterpret_cast<uintptr_t>(attribute(owner, dataset_name).get());
  return {static_cast<int64_t>(dataset >> 3 ^ manner >> 24), size};
}

// Forgotten whenever an iterator is made, since that may take an old one's address.
struct {
  PyObject* iterator = nullptr;
  LoaderFacts facts;
  Batch::Layout layout{};
} latest_loader;

}  // namespace

PyObject* on_module_call(const Invocation& call) {
  if (inside_forward()) {
    if (state.now.inner_calls_to_see == 0 || !observing(Claim::weak)) return call.proceed();
    --state.now.inner_calls_to_see;
    return call_back(state.callbacks.inside_model.get()) ? call.proceed() : nullptr;
  }
  if (!observing(Claim::loop) || inside_opaque_span()) return call.proceed();
  PyObject* module = call.argument(0);
  if (!module) return call.proceed();
  const bool gradients = gradients_enabled();
  const ModuleFacts* facts = facts_of(module, gradients);
  if (!facts) return nullptr;
  Event event{.call = Call::forward, .a = facts->number};
  if (facts->is_model) {
    const bool training = attribute(module, TORCHPULSE_NAME("training")).get() == Py_True;
    event.flags = wire::kModel | (gradients ? wire::kGradients : 0) | (training ? wire::kTrainingMode : 0);
    Batch batch;
    for (Py_ssize_t i = 1, count = call.argument_count(); i < count; ++i) batch.add(call.argument(i));
    event.b = static_cast<int64_t>(uint64_t{shape_number(batch)} << 32 | batch.size());
  }
  event.site = usual_site(Call::forward, event.a ^ int64_t{event.flags} << 56);
  return run_forward(call, event);
}

// A compiled function runs its modules without calling them.
PyObject* on_compiled_graph(const Invocation& call) {
  if (state.now.depth > 0 || !observing(Claim::loop) || inside_opaque_span()) return call.proceed();
  const uint8_t flags = wire::kModel | wire::kGradients | wire::kTrainingMode;
  const int64_t graph = reinterpret_cast<intptr_t>(call.argument(0)) >> 1;
  return run_forward(call, {.call = Call::forward, .flags = flags, .site = current_site(), .a = graph});
}

// run_backward(tensors, grad_tensors, keep_graph, create_graph, inputs, allow_unreachable, accumulate_grad)
PyObject* on_backward(const Invocation& call) {
  if (!observing(Claim::training) || inside_opaque_span()) return call.proceed();
  // Without an optimizer the line is what tells one backward call from another, and no batches are accumulated.
  const bool has_optimizer = state.now.best != Evidence::backward || state.now.ticks < kLongestAccumulation;
  const int64_t place_in_step = state.now.backwards_in_step;
  Event event{.call = Call::backward,
              .site = state.now.best > Evidence::backward ? usual_site(Call::backward, place_in_step) : current_site()};
  const bool accumulates = backward_option(call, 6, TORCHPULSE_NAME("accumulate_grad"));
  const bool counts = accumulates || !(backward_option(call, 3, TORCHPULSE_NAME("create_graph")) || inside_forward());
  event.flags = (accumulates ? wire::kAccumulates : 0) | (counts ? 0 : wire::kBuildsGraph);

  PyObject* outputs = call.argument(0);
  if (counts && outputs && PyTuple_CheckExact(outputs) && Py_SIZE(outputs) > 0) {
    const Ref unscaled = std::move(state.now.unscaled_loss);
    PyObject* loss = unscaled ? unscaled.get() : PyTuple_GetItem(outputs, 0);
    if ((event.a = report_loss(loss)) < 0) return nullptr;
    if (state.now.backwards_in_step++ > 0 && has_optimizer && event.a > 0 && is_quotient(loss))
      event.flags |= wire::kDividedLoss;
  }
  const uint8_t depth = enter_span(event);
  PyObject* result = call.proceed();
  leave_span(depth, result ? 0 : wire::kFailed);
  if (!result || !counts) return result;
  return unless_interrupted(after_evidence(Evidence::backward, event.site), result);
}

// DataLoader.__iter__(loader), or an iterator's __init__(iterator, loader).
PyObject* on_loader_iter(const Invocation& call) {
  latest_loader.iterator = nullptr;
  if (!observing(Claim::loop) || inside_opaque_span()) return call.proceed();
  PyObject* loader = call.argument(call.argument_count() > 1 ? 1 : 0);
  const int64_t identity = loader_facts(loader, TORCHPULSE_NAME("dataset")).identity;
  const Ref number(PyLong_FromLongLong(identity));
  if (!call_back(state.callbacks.describe_loader.get(), loader, number.get())) return nullptr;
  const uint8_t depth = enter_span({.call = Call::iter, .site = current_site(), .a = identity});
  PyObject* iterator = call.proceed();
  leave_span(depth);
  return iterator;
}

PyObject* on_loader_next(const Invocation& call) {
  if (!observing(Claim::weak) || inside_opaque_span()) return call.proceed();
  PyObject* iterator = call.argument(0);
  if (iterator != latest_loader.iterator)
    latest_loader = {iterator, loader_facts(iterator, TORCHPULSE_NAME("_dataset"))};
  const auto [identity, expected] = latest_loader.facts;
  const uint8_t depth = enter_span({.call = Call::next, .site = usual_site(Call::next, identity), .a = identity});
  PyObject* result = call.proceed();
  leave_span(depth, result ? 0 : wire::kFailed, Batch::size_of(result, expected, latest_loader.layout));
  return result;
}

// hook(optimizer, args, kwargs). The Python function is empty, so it need not run.
PyObject* on_step_begin(const Invocation& call) {
  return begin_optimizer(call.argument(0), false) ? Ref::borrow(Py_None).release() : nullptr;
}

PyObject* on_step_end(const Invocation& /*call*/) {
  return end_optimizer(false) ? Ref::borrow(Py_None).release() : nullptr;
}

PyObject* on_step_function(const Invocation& call) {
  PyObject* optimizer = state.now.depth == 0 ? call.argument(0) : nullptr;
  if (!optimizer) return call.proceed();
  if (!begin_optimizer(optimizer, true)) return nullptr;
  PyObject* result = call.proceed();
  if (result) return unless_interrupted(end_optimizer(true), result);
  if (observing(Claim::weak)) leave_span(0, wire::kFailed);
  return nullptr;
}

bool begin_optimizer(PyObject* optimizer, bool guarded) {
  if (!observing(Claim::training) || inside_opaque_span()) return true;
  Recording& now = state.now;
  if (const uint8_t open = optimizer_depth(); open < now.depth) {
    if (now.step_is_guarded || (!guarded && recursion_depth() > 1)) {
      ++now.nested_steps;
      return true;
    }
    leave_span(open, wire::kFailed);  // it raised, and PyTorch calls no hook then
  }
  const int64_t identity = usual_identity(optimizer);
  if (identity != now.optimizer && now.optimizers.size() < 64 && now.optimizers.try_emplace(identity).second) {
    if (!call_back(state.callbacks.describe_optimizer.get(), optimizer)) return false;
  }
  now.nested_steps = 0;
  now.step_is_guarded = guarded;
  now.optimizer = identity;
  enter_span({.call = Call::step, .site = usual_site(Call::step, identity), .a = identity});
  return true;
}

bool end_optimizer(bool guarded) {
  Recording& now = state.now;
  if (!observing(Claim::weak) || inside_opaque_span() || optimizer_depth() == now.depth) return true;
  if (now.nested_steps > 0 && !guarded) {
    --now.nested_steps;
    return true;
  }
  now.backwards_in_step = 0;
  leave_span(optimizer_depth());
  return after_evidence(Evidence::optimizer, now.optimizer);
}

}  // namespace torchpulse::probe
