#include "probe/implicit_waits.h"

#include "probe/hooks.h"
#include "probe/spans.h"

namespace torchpulse::probe {
namespace {

// The limited API cannot set a slot. These are the same in every Python 3, and are checked against PyType_GetSlot.
struct MappingSlots {
  void* length;
  binaryfunc get;
  objobjargproc set;
};

struct TypeUpToMapping {
  PyVarObject object;
  std::array<void*, 11> earlier_fields;
  MappingSlots* mapping;
};

MappingSlots unhooked_slots{};

bool is_boolean_type(PyObject* type) {
  // PyTorch's data types live as long as the process.
  static PyObject* boolean = nullptr;
  static PyObject* latest_other = nullptr;
  if (!type || boolean || type == latest_other) return type && type == boolean;
  const Ref name = quietly(PyObject_Repr(type));
  const bool is_boolean = name && PyUnicode_CompareWithASCIIString(name.get(), "torch.bool") == 0;
  (is_boolean ? boolean : latest_other) = type;
  return is_boolean;
}

// A mask, or a single number that PyTorch must fetch from the GPU.
bool index_needs_wait(PyObject* index) {
  if (!is_plain_tensor(index) || is_on_cpu(index)) return false;
  if (const void* known = layout.tensor_of(index);
      known && layout.type(known) == kInt64Type && !layout.lengths(known).empty())
    return false;
  if (is_boolean_type(state.tensor.dtype.of(index).get())) return true;
  const Ref shape = state.tensor.shape.of(index);
  return shape && PyTuple_Check(shape.get()) && PyTuple_Size(shape.get()) == 0;
}

// The first of the indices that does, or null.
PyObject* waiting_index(PyObject* indices) {
  if (!state.now.device_seen || state.mode != Mode::on || state.muted > 0 || inside_opaque_span()) return nullptr;
  if (!PyTuple_CheckExact(indices)) return index_needs_wait(indices) ? indices : nullptr;
  for (Py_ssize_t i = 0; i < PyTuple_Size(indices); ++i) {
    if (index_needs_wait(PyTuple_GetItem(indices, i))) return PyTuple_GetItem(indices, i);
  }
  return nullptr;
}

// Gets the item if there is no value, and otherwise sets it.
PyObject* index_unhooked(PyObject* tensor, void* indices, void* value, void* /*unused*/) {
  if (!value) return unhooked_slots.get(tensor, static_cast<PyObject*>(indices));
  const int status = unhooked_slots.set(tensor, static_cast<PyObject*>(indices), static_cast<PyObject*>(value));
  return status == 0 ? Ref::borrow(Py_None).release() : nullptr;
}

PyObject* index_with_wait(PyObject* tensor, PyObject* indices, PyObject* value, PyObject* mask) {
  return run_as_wait_for(
      mask, {index_unhooked, tensor, indices, value, nullptr, Invocation::Convention::opaque, Call::nonzero});
}

PyObject* on_get_item(PyObject* tensor, PyObject* indices) {
  PyObject* mask = waiting_index(indices);
  return mask ? index_with_wait(tensor, indices, nullptr, mask) : unhooked_slots.get(tensor, indices);
}

// To fill with one number, PyTorch need not count the mask.
int on_set_item(PyObject* tensor, PyObject* indices, PyObject* value) {
  PyObject* mask = is_plain_tensor(value) ? waiting_index(indices) : nullptr;
  if (!mask || is_on_cpu(value)) return unhooked_slots.set(tensor, indices, value);
  return Ref(index_with_wait(tensor, indices, value, mask)) ? 0 : -1;
}

}  // namespace

bool watch_indexing(bool on) {
  auto* type = reinterpret_cast<PyTypeObject*>(state.callbacks.tensor_type.get());
  // Only a class made in Python has slots of its own.
  if (!type || !(PyType_GetFlags(type) & Py_TPFLAGS_HEAPTYPE)) return false;
  MappingSlots* slots = reinterpret_cast<TypeUpToMapping*>(type)->mapping;
  if (!slots || !slots->get || !slots->set ||
      reinterpret_cast<void*>(slots->get) != PyType_GetSlot(type, Py_mp_subscript) ||
      reinterpret_cast<void*>(slots->set) != PyType_GetSlot(type, Py_mp_ass_subscript))
    return false;
  // Python itself takes a hook off if the script gives the class another method.
  if (on && slots->get != on_get_item) unhooked_slots.get = std::exchange(slots->get, on_get_item);
  if (on && slots->set != on_set_item) unhooked_slots.set = std::exchange(slots->set, on_set_item);
  if (!on && slots->get == on_get_item) slots->get = unhooked_slots.get;
  if (!on && slots->set == on_set_item) slots->set = unhooked_slots.set;
  return true;
}

PyObject* on_implicit_wait(const Invocation& call) {
  return run_as_wait_for(is_plain_tensor(call.self) ? call.self : call.argument(0), call);
}

PyObject* on_where(const Invocation& call) {
  return call.argument_count() == 1 && !call.second ? on_implicit_wait(call) : call.proceed();
}

}  // namespace torchpulse::probe
