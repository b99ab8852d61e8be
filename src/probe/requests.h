// Reports the calls of which requests are made, on every thread. steps/request_builder.h puts them together.
#pragma once

#include "probe/intercept.h"
#include "probe/state.h"

namespace torchpulse::probe::requests {

// The time at which a model's call begins, or 0 if it is part of training.
inline int64_t start_of_call(bool gradients) {
  return gradients && state.now.source > StepSource::forward ? 0 : now_ns();
}

// A model's call has returned `result`. `call` is null for a graph, whose arguments say nothing. Passes the result on,
// unless the script's exception came meanwhile.
PyObject* end_call(int64_t start_ns, uint32_t module, const Invocation* call, PyObject* result);

// The hook on the function that a library's generate() calls once for each token.
PyObject* on_token(const Invocation& call);

// A call on a GPU returns before its work is done, so its request lasts until the thread next waits for the GPU.
inline bool has_used_gpu = false;
PyObject* run_as_read(const Invocation& call, Hook hook);
template <Hook Inner>
PyObject* noting_read(const Invocation& call) {
  return has_used_gpu ? run_as_read(call, Inner) : Inner(call);
}

// _probe.pyi describes them.
PyMethodDef* functions();

}  // namespace torchpulse::probe::requests
