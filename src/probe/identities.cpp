#include "probe/identities.h"

#include "probe/state.h"

namespace torchpulse::probe {
namespace {

constexpr size_t kMaxKnown = 16384;

PyObject* forget(PyObject* address, PyObject* /*weak_reference*/) {
  auto* object = static_cast<PyObject*>(PyLong_AsVoidPtr(address));
  Identities& known = state.now.identities;
  known.modules.erase(object);
  known.optimizers.erase(object);
  // These free Python objects, which must wait until the tables are whole again.
  const auto graph = state.now.graphs.extract(object);
  const auto reference = known.weak_references.extract(object);
  return Ref::borrow(Py_None).release();
}

// `description` is None for a loss function, metric or transform, and otherwise (class, caller's class, parameters).
void define_model(PyObject* module, uint32_t number, PyObject* description) {
  if (!PyTuple_Check(description) || Py_SIZE(description) != 3) return;
  const int64_t parameters = integer_or(PyTuple_GetItem(description, 2), 0);
  emit_text(wire::ModelDefinition{number, parameters}.pack(),
            text_of(PyTuple_GetItem(description, 0)) + '\0' + text_of(PyTuple_GetItem(description, 1)));
  // One without parameters may be made anew in each step, and is as good as the one whose place it takes.
  if (parameters > 0) forget_at_its_end(module);
}

struct FirstGroup {
  uintptr_t first_parameter = 0, count = 0;
  std::optional<int64_t> writes;  // to the first parameter
};

// The parameters themselves are not watched: torch.utils.swap_tensors refuses a tensor with a weak reference.
FirstGroup first_group_of(PyObject* optimizer) {
  const auto first_of = [](PyObject* list) {
    return list && PyList_CheckExact(list) && Py_SIZE(list) > 0 ? PyList_GetItem(list, 0) : nullptr;
  };
  const Ref groups = attribute(optimizer, TORCHPULSE_NAME("param_groups"));
  PyObject* group = first_of(groups.get());
  PyObject* parameters = group && PyDict_Check(group) ? PyDict_GetItem(group, TORCHPULSE_NAME("params")) : nullptr;
  PyObject* parameter = first_of(parameters);
  if (!parameter) return {reinterpret_cast<uintptr_t>(optimizer)};
  FirstGroup first{reinterpret_cast<uintptr_t>(parameter), static_cast<uintptr_t>(Py_SIZE(parameters))};
  const int64_t writes = is_plain_tensor(parameter) ? integer_or(state.tensor.version.of(parameter).get(), -1) : -1;
  if (writes >= 0) first.writes = writes;
  return first;
}

uint32_t number_new_optimizer(PyObject* optimizer) {
  Identities& known = state.now.identities;
  if (known.optimizers_by_work.size() > kMaxKnown) known.optimizers_by_work.clear();
  const FirstGroup group = first_group_of(optimizer);
  auto& latest = known.optimizers_by_work[{group.first_parameter, group.count, known.latest_with_gradients}];
  const bool goes_on = latest && !latest->is_superseded(group.writes);
  const uint32_t number = goes_on ? latest->number : ++known.last_number;
  const auto entry = std::make_shared<KnownOptimizer>(KnownOptimizer{number, 1, group.writes});
  latest = entry;
  if (forget_at_its_end(optimizer)) known.optimizers[optimizer] = entry;
  return goes_on || call_back(state.callbacks.describe_optimizer.get(), optimizer) ? number : 0;
}

}  // namespace

bool forget_at_its_end(PyObject* object) {
  static PyMethodDef definition = {"forget", forget, METH_O};
  if (state.now.identities.weak_references.contains(object)) return true;
  const Ref address = quietly(PyLong_FromVoidPtr(object));
  const Ref callback = address ? quietly(PyCFunction_NewEx(&definition, address.get(), nullptr)) : Ref();
  Ref reference = callback ? quietly(PyWeakref_NewRef(object, callback.get())) : Ref();
  if (!reference) return false;
  state.now.identities.weak_references[object] = std::move(reference);
  return true;
}

KnownModule& known_module(PyObject* module) {
  Identities& known = state.now.identities;
  if (known.modules.size() > kMaxKnown) known.modules.clear();
  KnownModule& entry = known.modules[module];
  if (entry.type != Py_TYPE(module)) entry = {Py_TYPE(module), ++known.last_number};
  return entry;
}

const KnownModule* described_module(PyObject* module, bool gradients) {
  constexpr int kSettledCall = 4, kInnerCalls = 32;
  KnownModule& entry = known_module(module);
  int& calls = entry.calls[gradients ? 1 : 0];
  if (calls >= kSettledCall) return &entry;
  ++calls;
  if (calls > 1 && (calls < kSettledCall || !entry.is_model)) return &entry;

  const uint32_t number = entry.number;
  entry.is_model = true;  // for a thread that calls it while it is described
  const Ref boxed(PyLong_FromUnsignedLong(number));
  const Ref description = call_back(state.callbacks.describe_model.get(), module, boxed.get());
  if (!description) return nullptr;
  define_model(module, number, description.get());
  // Python has run, so the table may have changed.
  KnownModule& described = known_module(module);
  described.is_model = description.get() != Py_None;
  if (state.now.thread == PyThreadState_Get()) state.now.inner_calls_to_see = described.is_model ? kInnerCalls : 0;
  return &described;
}

uint32_t optimizer_number(PyObject* optimizer) {
  const auto found = state.now.identities.optimizers.find(optimizer);
  if (found == state.now.identities.optimizers.end()) return number_new_optimizer(optimizer);
  KnownOptimizer& known = *found->second;
  if (++known.steps == 2) known.writes_at_second_step = first_group_of(optimizer).writes;
  return known.number;
}

}  // namespace torchpulse::probe
