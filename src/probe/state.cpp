#include "probe/state.h"

#include <pthread.h>

#include "probe/notes.h"
#include "probe/sampler.h"
#include "probe/spans.h"
#include "probe/thread_watch.h"

namespace torchpulse::probe {
namespace {

// Only flags change here: the child may not have a usable interpreter yet.
void after_fork_in_child() {
  if (state.mode == Mode::on) state.mode = Mode::dormant;
  state.now.mapping.reset();
  state.now.thread = nullptr;
  state.now.depth = 0;
  state.muted = 0;
  state.now.sampler_paused = false;
  forget_sampler();
}

// The capsule dies with the thread's state, so the sampler never looks at a thread that has gone.
void adopt_thread() {
  PyThreadState* thread = PyThreadState_Get();
  PyObject* storage = PyThreadState_GetDict();
  if (!storage) return;
  if (!PyDict_GetItem(storage, TORCHPULSE_NAME("torchpulse"))) {
    const Ref capsule = quietly(PyCapsule_New(thread, nullptr, [](PyObject* dying) {
      if (state.now.thread == PyCapsule_GetPointer(dying, nullptr)) state.now.thread = nullptr;
    }));
    if (!capsule || PyDict_SetItem(storage, TORCHPULSE_NAME("torchpulse"), capsule.get()) != 0) return PyErr_Clear();
  }
  state.now.thread = thread;
  state.thread_number = own_thread_number();
  state.now.depth = 0;
  state.now.in_wait = false;
  state.now.nested_steps = 0;
  state.now.capturing = nullptr;
}

bool may_take_over(Claim claim) {
  const Recording& now = state.now;
  if (!now.thread) return claim != Claim::weak || now.source <= StepSource::read;
  // The autograd engine's threads work for the training thread's backward call, and a thread that loads data is none.
  if (claim == Claim::weak || now.depth > 0 || now.in_wait) return false;
  const bool silent = now_ns() - state.last_event_ns.load(std::memory_order_relaxed) > kSecond;
  if (claim == Claim::loop) return now.source < StepSource::forward || (silent && now.source == StepSource::forward);
  return now.source < StepSource::backward || silent;
}

}  // namespace

bool connect_to(const std::string& address) {
  static const int registered = pthread_atfork(nullptr, nullptr, after_fork_in_child);
  disconnect(Mode::off);
  state.now.mapping = wire::connect_ring(address);
  if (registered != 0 || !state.now.mapping) return false;
  state.now.ring = wire::RingWriter(state.now.mapping.get());
  state.mode = Mode::on;
  return true;
}

void disconnect(Mode next) {
  state.mode = next;
  stop_sampler();
  state.typical_step_ns = 0;
  const Recording ended = std::exchange(state.now, Recording());
  for (const auto& entry : ended.file_kinds) Py_DECREF(entry.first);
}

bool feed_segmenter(const Event& event) {
  Recording& now = state.now;
  for (size_t index = 0; index < now.backlog.size; ++index) {
    if (!now.segmenter.feed(now.backlog.events[index])) continue;
    ++now.steps;
    now.looks.count_quiet_step();
  }
  now.backlog.size = 0;
  now.backlog.open_until_ns = 0;
  const bool begins_step = now.segmenter.feed(event);
  now.source = now.segmenter.source();
  return begins_step;
}

bool claim_slowly(Claim claim) {
  if (state.muted > 0) return false;
  if (state.mode == Mode::dormant) {
    if (claim == Claim::weak) return false;
    state.mode = Mode::off;
    if (!call_back(state.callbacks.wake.get())) PyErr_Clear();
    if (state.mode != Mode::on) return false;
  }
  if (may_take_over(claim)) {
    adopt_thread();
    return state.now.thread == PyThreadState_Get();
  }
  if (claim == Claim::training && !inside_span(Call::backward) && !state.now.threads_noted) {
    state.now.threads_noted = true;
    emit_text({.type = Type::note}, other_threads_note());
  }
  return false;
}

Ref call_back(PyObject* function, PyObject* first, PyObject* second, PyObject* third) {
  if (!function) return Ref::borrow(Py_None);
  PyObject* set_eval_frame = state.callbacks.set_eval_frame.get();
  const Ref compiler = set_eval_frame ? quietly(PyObject_CallFunctionObjArgs(set_eval_frame, Py_None, nullptr)) : Ref();
  // Another thread's callback must not mute the training thread.
  const bool mutes = !state.now.thread || state.now.thread == PyThreadState_Get();
  state.muted += mutes;
  const HiddenFromModes hidden;
  Ref result(PyObject_CallFunctionObjArgs(function, first, second, third, nullptr));
  if (mutes && state.muted > 0) --state.muted;
  if (compiler && compiler.get() != Py_None) {
    const HeldError held;
    quietly(PyObject_CallFunctionObjArgs(set_eval_frame, compiler.get(), nullptr));
  }
  return result;
}

}  // namespace torchpulse::probe
