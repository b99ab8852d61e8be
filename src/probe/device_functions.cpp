#include "probe/device_functions.h"

#include <map>

#include "probe/buffer_trace.h"
#include "probe/kernel_trace.h"
#include "probe/loss_copies.h"
#include "probe/operator_calls.h"
#include "probe/operator_trace.h"
#include "probe/state.h"
#include "trace/metal_hook.h"

namespace torchpulse::probe {
namespace {

int to_address(PyObject* number, void* address) {
  *static_cast<void**>(address) = PyLong_AsVoidPtr(number);
  return PyErr_Occurred() ? 0 : 1;
}

PyObject* py_learn_tensors(PyObject*, PyObject* arguments) {
  TorchLayout::Samples samples{};
  const bool is_parsed =
      PyArg_ParseTuple(arguments, "OO&O&O&O&OO", &samples.python_tensor, to_address, &samples.tensor, to_address,
                       &samples.storage, to_address, &samples.data, to_address, &samples.meta_tensor,
                       &samples.take_weak_reference, &samples.free_weak_reference);
  return is_parsed ? PyBool_FromLong(layout.learn(samples)) : nullptr;
}

PyObject* py_learn_operators(PyObject*, PyObject* arguments) {
  const char* library = nullptr;
  void *left = nullptr, *right = nullptr;
  PyObject* multiply = nullptr;
  if (!PyArg_ParseTuple(arguments, "sO&O&O", &library, to_address, &left, to_address, &right, &multiply))
    return nullptr;
  return PyBool_FromLong(operator_calls::learn(library, left, right, multiply));
}

PyObject* py_begin_trace(PyObject*, PyObject* arguments) {
  const char* type = nullptr;
  int index = 0;
  PyObject* parts = nullptr;
  if (!PyArg_ParseTuple(arguments, "siO!", &type, &index, &PyList_Type, &parts)) return nullptr;
  const std::string_view name = type;
  operators::begin({name == "cuda"  ? kCudaDevice
                    : name == "mps" ? kMpsDevice
                                    : kCpuDevice,
                    static_cast<int8_t>(index)});
  for (Py_ssize_t part = 0; part < std::min<Py_ssize_t>(PyList_Size(parts), trace::kMemoryPartCount); ++part) {
    PyObject* tensors = PyList_GetItem(parts, part);
    for (Py_ssize_t i = 0; PyList_Check(tensors) && i < PyList_Size(tensors); ++i) {
      if (const void* tensor = PyLong_AsVoidPtr(PyList_GetItem(tensors, i)))
        operators::add_tensor(tensor, static_cast<trace::MemoryPart>(part));
    }
  }
  return PyErr_Occurred() ? nullptr : new_none();
}

// A list of (site, layer, bytes).
Ref holders_of(const trace::Look& look, const trace::MemoryMoment& moment) {
  std::map<trace::Place, long long> by_place;
  for (const auto& [op, bytes] : moment.by_operator) by_place[look.operators()[static_cast<size_t>(op)].place] += bytes;
  Ref list(PyList_New(0));
  for (const auto& [place, bytes] : by_place) {
    const std::string layer(look.name(place.layer));
    const Ref row(Py_BuildValue("(IsL)", place.site, layer.c_str(), bytes));
    if (!list || !row || PyList_Append(list.get(), row.get()) != 0) return {};
  }
  return list;
}

PyObject* py_end_trace(PyObject*, PyObject*) {
  const std::shared_ptr<trace::Look> look = operators::end();
  if (!look || look->operators().empty() || !look->is_complete() || !look->storages.is_complete()) return new_none();
  const trace::MemoryMoment peak = look->storages.at_peak(), batch = look->storages.at_peak_of_batch();
  const Ref holders = holders_of(*look, peak);
  const auto part = [&peak](size_t index) { return static_cast<long long>(peak.bytes[index]); };
  const auto shapes = look->place_of_new_shapes();
  return holders ? Py_BuildValue("((LLLLL)LLLLOi)", part(0), part(1), part(2), part(3), part(4),
                                 static_cast<long long>(peak.growing_bytes), static_cast<long long>(batch.total()),
                                 static_cast<long long>(batch.growing_bytes),
                                 static_cast<long long>(look->storages.alive_bytes()), holders.get(),
                                 shapes ? static_cast<int>(shapes->site) : -1)
                 : nullptr;
}

// Where no kernels are timed, a window still says which steps the look has slowed down.
PyObject* py_begin_empty_window(PyObject*, PyObject*) {
  emit({.type = Type::window_begin});
  return new_none();
}

PyObject* py_end_empty_window(PyObject*, PyObject* steps) {
  emit(wire::WindowEnd{integer_or(steps, 0)}.pack());
  emit(wire::WindowDone().pack());
  return new_none();
}

PyObject* py_graph_streak(PyObject*, PyObject*) {
  const Recording& now = state.now;
  return Py_BuildValue("(LLiI)", static_cast<long long>(now.streak.calls),
                       static_cast<long long>(now.streak.first_check), now.streak.training_mode,
                       now.observed.batch_size);
}

PyObject* py_plain_batches(PyObject*, PyObject*) {
  const Observed& seen = state.now.observed;
  return Py_BuildValue("(III)", seen.largest_plain_batch, seen.last_plain_batch, seen.last_plain_calls);
}

PyObject* py_look_soon(PyObject*, PyObject*) {
  state.now.looks.repeat_soon();
  return new_none();
}

PyObject* py_use_loss_slots(PyObject*, PyObject* arguments) {
  void* slots = nullptr;
  Py_ssize_t count = 0;
  PyObject* current_stream = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&nO", to_address, &slots, &count, &current_stream)) return nullptr;
  loss_copies::use(slots, slots ? static_cast<size_t>(std::max<Py_ssize_t>(count, 0)) : 0, current_stream);
  return new_none();
}

PyObject* py_reserve_loss_slot(PyObject*, PyObject* number) {
  return PyLong_FromLongLong(loss_copies::reserve(integer_or(number, 0)));
}

PyObject* py_harvest_losses(PyObject*, PyObject*) { return PyLong_FromSize_t(loss_copies::harvest()); }

PyObject* py_collect_kernels(PyObject*, PyObject* whole) {
  kernels::collect(whole == Py_True);
  return new_none();
}

PyObject* py_collect_buffers(PyObject*, PyObject* is_last) {
  const buffers::Collected collected = buffers::collect(is_last == Py_True);
  return Py_BuildValue("(iiLL)", collected.awaits_window, collected.is_in_flight,
                       static_cast<long long>(collected.buffers), static_cast<long long>(collected.untimed));
}

template <void (*Action)(int64_t)>
PyObject* py_with_number(PyObject*, PyObject* number) {
  Action(integer_or(number, 0));
  return new_none();
}

template <std::string (*Attempt)()>
PyObject* py_obstacle(PyObject*, PyObject*) {
  return PyUnicode_FromString(Attempt().c_str());
}

}  // namespace

PyMethodDef* device_functions() {
  static PyMethodDef functions[] = {
      {"learn_tensors", py_learn_tensors, METH_VARARGS},
      {"learn_operators", py_learn_operators, METH_VARARGS},
      {"begin_trace", py_begin_trace, METH_VARARGS},
      {"end_trace", py_end_trace, METH_NOARGS},
      {"forget_trace", py_action<operators::forget>, METH_NOARGS},
      {"begin_empty_window", py_begin_empty_window, METH_NOARGS},
      {"end_empty_window", py_end_empty_window, METH_O},
      {"graph_streak", py_graph_streak, METH_NOARGS},
      {"plain_batches", py_plain_batches, METH_NOARGS},
      {"look_soon", py_look_soon, METH_NOARGS},
      {"use_loss_slots", py_use_loss_slots, METH_VARARGS},
      {"use_loss_kernel", py_question<loss_copies::use_kernel>, METH_NOARGS},
      {"reserve_loss_slot", py_reserve_loss_slot, METH_O},
      {"harvest_losses", py_harvest_losses, METH_NOARGS},
      {"begin_kernels", py_question<kernels::begin>, METH_NOARGS},
      {"end_kernels", py_with_number<kernels::end>, METH_O},
      {"collect_kernels", py_collect_kernels, METH_O},
      {"detach_kernels", py_action<kernels::detach_in_next_call>, METH_NOARGS},
      {"unsubscribe_kernels", py_action<kernels::unsubscribe>, METH_NOARGS},
      {"kernels_attached", py_question<kernels::attached>, METH_NOARGS},
      {"prove_buffer_hook", py_obstacle<trace::metal::prove>, METH_NOARGS},
      {"watch_buffers", py_obstacle<buffers::watch>, METH_NOARGS},
      {"begin_buffer_window", py_action<buffers::begin_window>, METH_NOARGS},
      {"end_buffer_window", py_with_number<buffers::end_window>, METH_O},
      {"collect_buffers", py_collect_buffers, METH_O},
      {},
  };
  return functions;
}

}  // namespace torchpulse::probe
