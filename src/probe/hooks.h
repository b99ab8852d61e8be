// The hooks. Each on a function of PyTorch calls that exactly once and returns what that returned.
#pragma once

#include "probe/intercept.h"

namespace torchpulse::probe {

// model_hooks.cpp
PyObject* on_module_call(const Invocation& call);
PyObject* on_compiled_graph(const Invocation& call);
PyObject* on_trace(const Invocation& call);

// loader_hooks.cpp
PyObject* on_loader_iter(const Invocation& call);
PyObject* on_loader_next(const Invocation& call);

// collectives.cpp
PyObject* on_collective(const Invocation& call);

// training_hooks.cpp
// The next backward pass is of a multiple of this loss.
void note_unscaled_loss(PyObject* loss);
PyObject* on_backward(const Invocation& call);
PyObject* on_step_begin(const Invocation& call);
PyObject* on_step_end(const Invocation& call);
// An optimizer's own step function. torch.compile folds the optimizer's hooks away, but breaks its graph to call this.
PyObject* on_step_function(const Invocation& call);
// `guarded` promises a matching end even after an exception. Both return false with the script's exception set.
bool begin_optimizer(PyObject* optimizer, bool guarded);
bool end_optimizer(bool guarded);

// wait_hooks.cpp
PyObject* on_read(const Invocation& call);
// Makes the call, and reports it as a wait if the tensor is on a GPU.
PyObject* run_as_wait_for(PyObject* tensor, const Invocation& call);
PyObject* on_synchronize(const Invocation& call);
PyObject* on_move(const Invocation& call);
PyObject* on_copy_into(const Invocation& call);
PyObject* on_new_tensor(const Invocation& call);
PyObject* on_enter_mode(const Invocation& call);

}  // namespace torchpulse::probe
