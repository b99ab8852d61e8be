#include <cmath>

#include "probe/hooks.h"
#include "probe/observer.h"
#include "probe/spans.h"

namespace torchpulse::probe {
namespace {

bool watching_waits() { return observing(Claim::weak) && !inside_opaque_span(); }

struct Timed {
  PyObject* result;
  int64_t start_ns, end_ns;
};

Timed run_timed(const Invocation& call) {
  state.now.in_wait = true;
  const int64_t start = now_ns();
  PyObject* result = call.proceed();
  state.now.in_wait = false;
  return {result, start, now_ns()};
}

// `device_tensor` is the side of the call that is on the GPU, if there is one.
PyObject* report_wait(const Timed& timed, wire::Wait wait, PyObject* device_tensor) {
  Recording& now = state.now;
  wait.duration_ns = timed.end_ns - timed.start_ns;
  wait.site = current_site();
  if (now.is_traced && !wait.on_host) operators::note_span(wait.call, wait.site, timed.start_ns, timed.end_ns);
  Event event = wait.pack();
  event.time_ns = timed.end_ns;
  const bool is_step = emit_to_segmenter(event);
  state.last_event_ns.store(timed.end_ns, std::memory_order_relaxed);

  bool fine = true;
  if (device_tensor && !now.device_seen) {
    now.device_seen = true;
    fine = static_cast<bool>(call_back(state.callbacks.note_device.get(), device_tensor));
  }
  if (fine && now.want_wait && !wait.on_host && !wait.non_blocking) {
    now.want_wait = false;
    fine = static_cast<bool>(
        call_back(state.callbacks.after_wait.get(), device_tensor ? device_tensor : Py_None, timed.result));
  }
  return unless_interrupted(fine && (!is_step || after_step()), timed.result);
}

bool is_non_blocking(const Invocation& call) {
  PyObject* option = call.keyword(TORCHPULSE_NAME("non_blocking"));
  for (Py_ssize_t i = 1; !option && i < call.argument_count(); ++i) {
    if (PyBool_Check(call.argument(i))) option = call.argument(i);
  }
  return option == Py_True;
}

// A copy that stays on one side is no transfer.
PyObject* report_copy(const Invocation& call, const Timed& timed, bool from_cpu, PyObject* source, PyObject* target) {
  if (!timed.result || !is_plain_tensor(target) || is_on_cpu(target) == from_cpu) return timed.result;
  const wire::Wait wait{.call = !from_cpu && call.call == Call::to ? Call::cpu : call.call,
                        .upload = from_cpu,
                        .non_blocking = is_non_blocking(call),
                        .bytes = integer_or(state.tensor.nbytes.of(target).get(), 0)};
  return report_wait(timed, wait, from_cpu ? target : source);
}

}  // namespace

PyObject* on_read(const Invocation& call) {
  const Recording& now = state.now;
  // Until a GPU is in use a read can only be evidence, and optimizers make many.
  const bool is_evidence = now.depth == 0 && now.source <= StepSource::read && call.call != Call::nonzero;
  if ((!now.device_seen && !is_evidence) || !watching_waits()) return call.proceed();
  PyObject* tensor = call.convention == Invocation::Convention::vector ? call.argument(0) : call.self;
  if (!is_plain_tensor(tensor)) return call.proceed();
  const bool on_cpu = is_on_cpu(tensor);
  if (on_cpu && !is_evidence) return call.proceed();

  const Timed timed = run_timed(call);
  if (!timed.result) return nullptr;
  wire::Wait wait{.call = call.call, .on_host = on_cpu};
  if (PyFloat_CheckExact(timed.result)) wait.value = PyFloat_AsDouble(timed.result);
  PyObject* result = report_wait(timed, wait, on_cpu ? nullptr : tensor);
  // A GPU's loss arrives late. If the script reads it, the step's batch is still at hand.
  const bool may_be_bad_loss = result && now.source >= StepSource::backward && PyFloat_CheckExact(result) &&
                               std::isnan(PyFloat_AsDouble(result));
  return may_be_bad_loss ? unless_interrupted(show_bad_loss(tensor), result) : result;
}

PyObject* run_as_wait_for(PyObject* tensor, const Invocation& call) {
  if (!state.now.device_seen || !watching_waits() || !is_plain_tensor(tensor) || is_on_cpu(tensor))
    return call.proceed();
  const Timed timed = run_timed(call);
  return timed.result ? report_wait(timed, {.call = call.call}, tensor) : nullptr;
}

PyObject* on_synchronize(const Invocation& call) {
  if (!watching_waits()) return call.proceed();
  const Timed timed = run_timed(call);
  return timed.result ? report_wait(timed, {.call = Call::synchronize}, nullptr) : nullptr;
}

PyObject* on_move(const Invocation& call) {
  if (!watching_waits() || !is_plain_tensor(call.self)) return call.proceed();
  const Timed timed = run_timed(call);
  if (!timed.result || timed.result == call.self) return timed.result;
  return report_copy(call, timed, is_on_cpu(call.self), call.self, timed.result);
}

PyObject* on_copy_into(const Invocation& call) {
  if (!state.now.device_seen || !watching_waits()) return call.proceed();
  PyObject* source = call.argument(0);
  if (!is_plain_tensor(source)) return call.proceed();
  const bool from_cpu = is_on_cpu(source);
  return report_copy(call, run_timed(call), from_cpu, source, call.self);
}

// torch.tensor(data, device=...) and torch.as_tensor are blocking copies too.
PyObject* on_new_tensor(const Invocation& call) {
  if (!call.keyword(TORCHPULSE_NAME("device")) || !watching_waits()) return call.proceed();
  PyObject* data = call.argument(0);
  const bool from_cpu = !is_plain_tensor(data) || is_on_cpu(data);
  const Timed timed = run_timed(call);
  return report_copy(call, timed, from_cpu, data, timed.result);
}

PyObject* on_enter_mode(const Invocation& call) {
  const Callbacks& lent = state.callbacks;
  if (!HiddenFromModes::guard_type && lent.is_mode_enabled) {
    HiddenFromModes::is_mode_enabled = Ref::borrow(lent.is_mode_enabled.get()).release();
    HiddenFromModes::guard_type = Ref::borrow(lent.disable_modes.get()).release();
  }
  return call.proceed();
}

}  // namespace torchpulse::probe
