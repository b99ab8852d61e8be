// Waits for the GPU that read no value: a boolean mask, or any other call whose result has a size that only the GPU
// knows. They are reported as Call::nonzero.
#pragma once

#include "probe/intercept.h"

namespace torchpulse::probe {

// Hooks `tensor[index]` and `tensor[index] = value`, or takes those hooks off. False if they cannot be put on.
bool watch_indexing(bool on);

// A function such as torch.unique, or the tensor's method.
PyObject* on_implicit_wait(const Invocation& call);
// torch.where, which waits only if it is given nothing but a condition.
PyObject* on_where(const Invocation& call);

}  // namespace torchpulse::probe
