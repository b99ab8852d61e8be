#include "probe/observer.h"

namespace torchpulse::probe {

bool tell_observer(const char* event, PyObject* subject, PyObject* detail) {
  const Ref name = quietly(PyUnicode_FromString(event));
  return !name || call_back(state.callbacks.observer.get(), name.get(), subject, detail);
}

bool show_bad_loss(PyObject* loss) {
  // Only the first is evidence, but a read may be of something other than the loss.
  constexpr int kMostShown = 3;
  Observed& observed = state.now.observed;
  if (observed.bad_losses >= kMostShown) return true;
  ++observed.bad_losses;
  const auto input = [&observed](size_t index) {
    return static_cast<unsigned long long>(reinterpret_cast<uintptr_t>(observed.inputs[index]));
  };
  const Ref batch = quietly(Py_BuildValue("(I(KKKK)O)", observed.batch_size, input(0), input(1), input(2), input(3),
                                          state.now.backwards_in_step == 0 ? Py_True : Py_False));
  return !batch || tell_observer("bad_loss", loss, batch.get());
}

PyObject* run_shown(const Invocation& call, bool is_layer) {
  PyObject* module = call.argument(0);
  const Ref inputs = quietly(PyTuple_New(call.argument_count() - 1));
  if (!inputs) return call.proceed();
  for (Py_ssize_t i = 1; i < call.argument_count(); ++i)
    PyTuple_SetItem(inputs.get(), i - 1, Ref::borrow(call.argument(i)).release());
  if (!tell_observer(is_layer ? "enter_layer" : "enter", module, inputs.get())) return nullptr;
  for (PyObject* name : {TORCHPULSE_NAME("attention_mask"), TORCHPULSE_NAME("src_key_padding_mask"),
                         TORCHPULSE_NAME("tgt_key_padding_mask"), TORCHPULSE_NAME("key_padding_mask")}) {
    PyObject* mask = call.keyword(name);
    if (mask && !tell_observer("mask", mask, name)) return nullptr;
  }
  Ref output(call.proceed());
  const bool fine = output && show(is_layer ? "leave_layer" : "leave", module, output.get());
  return fine ? output.release() : nullptr;
}

PyObject* py_observe(PyObject* /*module*/, PyObject* arguments) {
  int detail = 0;
  long long steps_to_wait = 0;
  if (!PyArg_ParseTuple(arguments, "i|L", &detail, &steps_to_wait)) return nullptr;
  state.now.observed.detail = static_cast<Detail>(std::clamp(detail, 0, static_cast<int>(Detail::layers)));
  state.now.observed.steps_to_wait = steps_to_wait;
  state.now.backlog.open_until_ns = 0;
  return Ref::borrow(Py_None).release();
}

}  // namespace torchpulse::probe
