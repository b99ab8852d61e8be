// torchpulse._probe: the functions that the Python side calls. _probe.pyi describes them.
#include "probe/collectives.h"
#include "probe/cpu_time.h"
#include "probe/device_functions.h"
#include "probe/hooks.h"
#include "probe/implicit_waits.h"
#include "probe/observer.h"
#include "probe/process_size.h"
#include "probe/sampler.h"
#include "probe/spans.h"
#include "probe/tallies.h"

namespace torchpulse::probe {
namespace {

PyObject* none_unless_interrupted(bool fine) { return fine ? new_none() : nullptr; }

std::optional<Call> call_named(const char* name) {
  const auto* found = std::find(wire::kCallNames.begin(), wire::kCallNames.end(), name);
  if (found != wire::kCallNames.end()) return static_cast<Call>(found - wire::kCallNames.begin());
  PyErr_Format(PyExc_ValueError, "unknown call %s", name);
  return std::nullopt;
}

PyObject* py_configure(PyObject*, PyObject* table) {
  Callbacks& to = state.callbacks;
  const std::pair<const char*, Ref*> slots[] = {{"tensor_type", &to.tensor_type},
                                                {"parameter_type", &to.parameter_type},
                                                {"is_grad_enabled", &to.is_grad_enabled},
                                                {"set_eval_frame", &to.set_eval_frame},
                                                {"is_mode_enabled", &to.is_mode_enabled},
                                                {"disable_modes", &to.disable_modes},
                                                {"wake", &to.wake},
                                                {"begin_look", &to.begin_look},
                                                {"end_look", &to.end_look},
                                                {"describe_model", &to.describe_model},
                                                {"describe_optimizer", &to.describe_optimizer},
                                                {"describe_loader", &to.describe_loader},
                                                {"note_device", &to.note_device},
                                                {"keep_loss", &to.keep_loss},
                                                {"observer", &to.observer},
                                                {"check_streak", &to.check_streak},
                                                {"end_streak", &to.end_streak},
                                                {"inside_model", &to.inside_model},
                                                {"tick", &to.tick},
                                                {"after_wait", &to.after_wait}};
  for (const auto& [name, slot] : slots) {
    PyObject* value = PyDict_GetItemString(table, name);
    if (value) *slot = Ref::borrow(value == Py_None ? nullptr : value);
  }
  if (PyObject* type = to.tensor_type.get()) state.tensor = TensorMembers(type);
  return new_none();
}

PyObject* py_set_runtime_folders(PyObject*, PyObject* arguments) {
  std::vector<std::string> folders;
  for (Py_ssize_t i = 0; i < PyTuple_Size(arguments); ++i) folders.push_back(text_of(PyTuple_GetItem(arguments, i)));
  set_runtime_folders(std::move(folders));
  return new_none();
}

PyObject* py_file_kind(PyObject*, PyObject* file) {
  return PyLong_FromLong(static_cast<long>(kind_of_file(text_of(file))));
}

PyObject* py_connect(PyObject*, PyObject* address) { return PyBool_FromLong(connect_to(text_of(address))); }

PyObject* py_disconnect(PyObject*, PyObject* dormant) {
  disconnect(dormant == Py_True ? Mode::dormant : Mode::off);
  return new_none();
}

PyObject* py_recording(PyObject*, PyObject*) { return PyBool_FromLong(state.mode == Mode::on); }

PyObject* py_intercept(PyObject*, PyObject* arguments) {
  static const std::pair<std::string_view, Hook> hooks[] = {{"module", on_module_call},
                                                            {"step-begin", on_step_begin},
                                                            {"step-end", on_step_end},
                                                            {"graph", on_compiled_graph},
                                                            {"backward", on_backward},
                                                            {"iter", on_loader_iter},
                                                            {"next", on_loader_next},
                                                            {"collective", on_collective},
                                                            {"read", on_read},
                                                            {"synchronize", on_synchronize},
                                                            {"move", on_move},
                                                            {"copy", on_copy_into},
                                                            {"new", on_new_tensor},
                                                            {"step", on_step_function},
                                                            {"trace", on_trace},
                                                            {"mode", on_enter_mode},
                                                            {"implicit", on_implicit_wait},
                                                            {"where", on_where}};
  PyObject* callable = nullptr;
  const char *hook_name = nullptr, *call_name = nullptr;
  if (!PyArg_ParseTuple(arguments, "Oss", &callable, &hook_name, &call_name)) return nullptr;
  const auto call = call_named(call_name);
  if (!call) return nullptr;
  for (const auto& [name, hook] : hooks) {
    if (name == hook_name) return PyBool_FromLong(intercept(callable, hook, *call));
  }
  return PyErr_Format(PyExc_ValueError, "unknown hook %s", hook_name);
}

PyObject* py_remove_intercepts(PyObject*, PyObject*) {
  remove_intercepts();
  return new_none();
}

PyObject* py_call(PyObject*, PyObject* arguments) {
  PyObject *function = nullptr, *first = nullptr, *second = nullptr, *third = nullptr;
  if (!PyArg_ParseTuple(arguments, "O|OOO", &function, &first, &second, &third)) return nullptr;
  return call_back(function, first, second, third).release();
}

// Python 3.10 raises again with a traceback that it keeps beside the exception, out of Python code's reach.
PyObject* py_hide_frame(PyObject*, PyObject*) {
  PyObject *type = nullptr, *error = nullptr, *traceback = nullptr;
  PyErr_GetExcInfo(&type, &error, &traceback);
  if (Ref rest = attribute(traceback, TORCHPULSE_NAME("tb_next"))) {
    PyException_SetTraceback(error, rest.get());
    Py_DECREF(traceback);
    traceback = rest.get() == Py_None ? nullptr : rest.release();
  }
  PyErr_SetExcInfo(type, error, traceback);
  return new_none();
}

PyObject* py_mute(PyObject*, PyObject* change) {
  state.muted = std::max(0, state.muted + static_cast<int>(integer_or(change, 0)));
  return new_none();
}

PyObject* py_enter(PyObject*, PyObject* name) {
  const auto call = call_named(text_of(name).c_str());
  if (!call) return nullptr;
  const bool recorded = observing(Claim::weak) && !inside_opaque_span();
  return PyLong_FromLong(recorded ? enter_span({.call = *call, .site = current_site()}) : -1);
}

PyObject* py_enter_collective(PyObject*, PyObject*) { return PyLong_FromLong(enter_collective()); }

PyObject* py_gpu_stall(PyObject*, PyObject* ns) {
  emit(wire::GpuStall{integer_or(ns, 0)}.pack());
  return new_none();
}

PyObject* py_leave(PyObject*, PyObject* token) {
  const int64_t depth = integer_or(token, -1);
  if (depth >= 0 && depth < static_cast<int64_t>(wire::kMaxDepth)) leave_span(static_cast<uint8_t>(depth));
  return new_none();
}

PyObject* py_begin_scaled_step(PyObject*, PyObject* optimizer) {
  const bool is_shown = shows_calls() && observing(Claim::weak) && !inside_opaque_span();
  return none_unless_interrupted((!is_shown || tell_observer("scaler")) && begin_optimizer(optimizer, true));
}
PyObject* py_end_scaled_step(PyObject*, PyObject*) { return none_unless_interrupted(end_optimizer(true)); }

PyObject* py_unscaled_loss(PyObject*, PyObject* loss) {
  note_unscaled_loss(loss);
  return new_none();
}

PyObject* py_begin_capture(PyObject*, PyObject* graph) {
  begin_capture(graph);
  return new_none();
}

PyObject* py_begin_replay(PyObject*, PyObject* graph) {
  return begin_replay(graph) ? Ref::borrow(graph).release() : new_none();
}

PyObject* py_end_replay(PyObject*, PyObject* graph) {
  return none_unless_interrupted(graph == Py_None || end_replay(graph));
}

PyObject* py_step(PyObject*, PyObject* arguments) {
  long long samples = 0;
  PyObject* loss = nullptr;
  if (!PyArg_ParseTuple(arguments, "LO", &samples, &loss)) return nullptr;
  if (!observing(Claim::training)) return new_none();
  const int64_t loss_number = report_loss(loss);
  if (loss_number < 0) return nullptr;
  state.last_event_ns = now_ns();
  const bool is_step = emit_to_segmenter(wire::ExplicitStep{samples, loss_number}.pack());
  return none_unless_interrupted(!is_step || after_step());
}

PyObject* py_phase(PyObject*, PyObject* arguments) {
  PyObject* name = nullptr;
  int entering = 0;
  if (!PyArg_ParseTuple(arguments, "Up", &name, &entering)) return nullptr;
  if (observing(Claim::loop))
    emit_to_segmenter({.type = entering ? Type::phase_enter : Type::phase_leave, .site = name_number(text_of(name))});
  return new_none();
}

// With a loss's number in place of a value, the value follows as that loss does.
PyObject* py_scalar(PyObject*, PyObject* arguments) {
  PyObject *name = nullptr, *value = nullptr;
  if (!PyArg_ParseTuple(arguments, "UO", &name, &value)) return nullptr;
  if (state.mode == Mode::dormant) observing(Claim::loop);
  if (state.mode != Mode::on) return new_none();
  const bool can_defer = !state.now.thread || state.now.thread == PyThreadState_Get();
  const int64_t number = can_defer || PyFloat_Check(value) ? report_loss(value) : 0;
  if (number > 0) emit(wire::Scalar{name_number(text_of(name)), number}.pack());
  return none_unless_interrupted(number >= 0);
}

PyObject* py_loss(PyObject*, PyObject* arguments) {
  long long number = 0;
  double value = 0;
  if (!PyArg_ParseTuple(arguments, "Ld", &number, &value)) return nullptr;
  emit(wire::Loss{number, value}.pack());
  return new_none();
}

PyObject* py_memory(PyObject*, PyObject* arguments) {
  long long allocated = -1, reserved = -1, peak_allocated = -1, peak_reserved = -1;
  if (!PyArg_ParseTuple(arguments, "|LLLL", &allocated, &reserved, &peak_allocated, &peak_reserved)) return nullptr;
  if (allocated >= 0) emit(wire::Memory{allocated, wire::size_in(reserved)}.pack());
  if (peak_allocated >= 0) emit(wire::Memory{peak_allocated, wire::size_in(peak_reserved), true}.pack());
  const ProcessSize size = process_size();
  emit(wire::ProcessSize{wire::size_in(size.bytes), wire::size_in(size.peak_bytes)}.pack());
  return PyLong_FromLongLong(size.bytes);
}

PyObject* py_process_size(PyObject*, PyObject*) { return PyLong_FromLongLong(process_size().bytes); }

PyObject* py_cpu_time(PyObject*, PyObject* pid) {
  return PyLong_FromLongLong(cpu_time_ns(static_cast<int>(integer_or(pid, -1))));
}

PyObject* py_queued_time(PyObject*, PyObject* thread) {
  return PyLong_FromLongLong(queued_time_ns(static_cast<int>(integer_or(thread, -1))));
}

PyObject* py_loader_place(PyObject*, PyObject* loader) { return loader_place(loader); }

PyObject* py_tally_calls(PyObject*, PyObject* arguments) {
  PyObject* function = nullptr;
  const char* cause = nullptr;
  return PyArg_ParseTuple(arguments, "Os", &function, &cause) ? PyBool_FromLong(tally_calls(function, cause)) : nullptr;
}

PyObject* py_take_tallies(PyObject*, PyObject*) { return take_tallies(); }

PyObject* py_watch_indexing(PyObject*, PyObject* on) { return PyBool_FromLong(watch_indexing(on == Py_True)); }

PyObject* py_note(PyObject*, PyObject* arguments) {
  PyObject* document = nullptr;
  unsigned int site = 0;
  if (!PyArg_ParseTuple(arguments, "U|I", &document, &site)) return nullptr;
  emit_text({.type = Type::note, .site = site}, text_of(document));
  return new_none();
}

PyObject* py_want_wait(PyObject*, PyObject*) {
  state.now.want_wait = true;
  return new_none();
}

PyObject* py_device_seen(PyObject*, PyObject*) {
  state.now.device_seen = true;
  return new_none();
}

PyObject* py_tick_soon(PyObject*, PyObject*) {
  state.now.next_tick_ns = 0;
  state.now.backlog.open_until_ns = 0;
  return new_none();
}

PyObject* py_step_source(PyObject*, PyObject*) {
  const std::string_view name = kStepSourceNames[static_cast<size_t>(state.now.source)];
  return PyUnicode_FromStringAndSize(name.data(), std::ssize(name));
}

PyObject* py_delay_looks(PyObject*, PyObject* steps) {
  state.now.looks = loops::LookSchedule(integer_or(steps, 0));
  return new_none();
}

PyObject* py_steps_in_look(PyObject*, PyObject*) { return PyLong_FromLongLong(state.now.looks.steps_seen()); }

// For a process that is not recorded, and has hooks of its own.
PyObject* py_count_call(PyObject*, PyObject* arguments) {
  static auto& segmenter = *new loops::Segmenter;
  const char* name = nullptr;
  unsigned long long identity = 0;
  if (!PyArg_ParseTuple(arguments, "sK", &name, &identity)) return nullptr;
  const auto call = call_named(name);
  if (!call) return nullptr;
  const auto id = static_cast<uint32_t>(identity >> 32 ^ identity);
  const Event enter = *call == Call::forward    ? wire::Forward{.module = id, .is_model = true}.pack()
                      : *call == Call::backward ? wire::Backward{.site = id}.pack()
                      : *call == Call::step     ? wire::Update{.optimizer = id}.pack()
                                                : wire::Fetch{.loader = id}.pack();
  const bool begins_step = segmenter.feed(enter);
  segmenter.feed(wire::Leave{.call = enter.call}.pack());
  return PyBool_FromLong(begins_step);
}

PyObject* py_enable_sampler(PyObject*, PyObject* stall_ns) {
  state.now.stall_ns = std::max<int64_t>(integer_or(stall_ns, 0), 1);
  return new_none();
}

PyObject* py_pause_sampler(PyObject*, PyObject*) {
  if (stop_sampler()) state.now.sampler_paused = true;
  return new_none();
}

PyObject* py_end_sampler(PyObject*, PyObject*) {
  state.now.stall_ns = 0;
  stop_sampler();
  return new_none();
}

PyMethodDef methods[] = {
    {"configure", py_configure, METH_O},
    {"set_runtime_folders", py_set_runtime_folders, METH_VARARGS},
    {"file_kind", py_file_kind, METH_O},
    {"connect", py_connect, METH_O},
    {"disconnect", py_disconnect, METH_O},
    {"recording", py_recording, METH_NOARGS},
    {"intercept", py_intercept, METH_VARARGS},
    {"remove_intercepts", py_remove_intercepts, METH_NOARGS},
    {"call", py_call, METH_VARARGS},
    {"hide_frame", py_hide_frame, METH_NOARGS},
    {"mute", py_mute, METH_O},
    {"enter", py_enter, METH_O},
    {"enter_collective", py_enter_collective, METH_NOARGS},
    {"gpu_stall", py_gpu_stall, METH_O},
    {"leave", py_leave, METH_O},
    {"begin_scaled_step", py_begin_scaled_step, METH_O},
    {"end_scaled_step", py_end_scaled_step, METH_NOARGS},
    {"unscaled_loss", py_unscaled_loss, METH_O},
    {"step", py_step, METH_VARARGS},
    {"phase", py_phase, METH_VARARGS},
    {"scalar", py_scalar, METH_VARARGS},
    {"loss", py_loss, METH_VARARGS},
    {"memory", py_memory, METH_VARARGS},
    {"process_size", py_process_size, METH_NOARGS},
    {"cpu_time", py_cpu_time, METH_O},
    {"queued_time", py_queued_time, METH_O},
    {"loader_place", py_loader_place, METH_O},
    {"tally_calls", py_tally_calls, METH_VARARGS},
    {"on_collection", on_collection, METH_VARARGS},
    {"take_tallies", py_take_tallies, METH_NOARGS},
    {"watch_indexing", py_watch_indexing, METH_O},
    {"note", py_note, METH_VARARGS},
    {"want_wait", py_want_wait, METH_NOARGS},
    {"device_seen", py_device_seen, METH_NOARGS},
    {"tick_soon", py_tick_soon, METH_NOARGS},
    {"step_source", py_step_source, METH_NOARGS},
    {"delay_looks", py_delay_looks, METH_O},
    {"observe", py_observe, METH_VARARGS},
    {"steps_in_look", py_steps_in_look, METH_NOARGS},
    {"count_call", py_count_call, METH_VARARGS},
    {"begin_capture", py_begin_capture, METH_O},
    {"end_capture", py_action<end_capture>, METH_NOARGS},
    {"begin_replay", py_begin_replay, METH_O},
    {"end_replay", py_end_replay, METH_O},
    {"enable_sampler", py_enable_sampler, METH_O},
    {"pause_sampler", py_pause_sampler, METH_NOARGS},
    {"end_sampler", py_end_sampler, METH_NOARGS},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "torchpulse._probe", "The hooks inside the training process.", -1,
                          methods};

}  // namespace
}  // namespace torchpulse::probe

PyMODINIT_FUNC PyInit__probe() {
  using namespace torchpulse::probe;
  Ref module(PyModule_Create(&definition));
  return module && PyModule_AddFunctions(module.get(), device_functions()) == 0 ? module.release() : nullptr;
}
