// Tells Python of each call in the steps that it asks to see. _recorder/learning/observer.py describes the events.
// At other times a hook pays one comparison for this.
#pragma once

#include "probe/intercept.h"
#include "probe/state.h"

namespace torchpulse::probe {

inline bool shows_calls() { return state.now.observed.detail != Detail::none; }

// These return false, with the script's exception set, if they were interrupted.
[[gnu::cold]] bool tell_observer(const char* event, PyObject* subject = nullptr, PyObject* detail = nullptr);
[[gnu::cold]] bool show_bad_loss(PyObject* loss);

inline bool show(const char* event, PyObject* subject = nullptr, PyObject* detail = nullptr) {
  return !shows_calls() || tell_observer(event, subject, detail);
}

inline bool show_step() {
  int64_t& wait = state.now.observed.steps_to_wait;
  const bool is_due = wait > 0 && --wait == 0;
  return !(is_due || shows_calls()) || tell_observer("step");
}

// Makes the call of a module between the events "enter" and "leave".
[[gnu::cold]] PyObject* run_shown(const Invocation& call, bool is_layer);

// _probe.observe(detail, steps_to_wait)
PyObject* py_observe(PyObject* module, PyObject* arguments);

}  // namespace torchpulse::probe
