// Has PyTorch's dispatcher tell of each operator, through at::RecordFunction. That is what its own profiler uses, and
// it changes no result. The callbacks belong to one thread, and follow its backward passes to the engine's threads.
#pragma once

#include "probe/torch_layout.h"

namespace torchpulse::probe::operator_calls {

// They are called without the GIL. `call` is the same for an operator's beginning and its end, and tensors are as in
// torch_layout.h.
struct Listener {
  void (*enter)(const void* call, const char* name, std::span<const void* const> inputs);
  void (*leave)(const void* call, std::span<const void* const> outputs);
  void (*enter_node)(int64_t number);
};

// Finds the dispatcher's functions through the loaded library at `path`, and the fields of a RecordFunction by watching
// `multiply()`, which must return the address of a product of the tensors `left` and `right`.
bool learn(const std::string& path, const void* left, const void* right, PyObject* multiply);

// For this thread. False if learn() has not succeeded.
bool listen(const Listener& listener);
void stop_listening();

// The number that autograd will give this thread's next node.
int64_t next_node_number();

}  // namespace torchpulse::probe::operator_calls
