// Follows the operators of a close look, each with its line and layer. src/trace keeps what is seen.
#pragma once

#include <memory>

#include "probe/intercept.h"
#include "probe/torch_layout.h"
#include "trace/attribution.h"

namespace torchpulse::probe::operators {

// These need the GIL.

// Tensors on other devices count for nothing. Without a known layout only the steps and spans are followed.
void begin(TensorDevice device);
// Tensors that were there before the look.
void add_tensor(const void* tensor, trace::MemoryPart part);
// Returns the look, which is null if there was none.
std::shared_ptr<trace::Look> end();
// Null between looks.
std::shared_ptr<trace::Look> present_look();
// In a forked child.
void forget();

PyObject* run_as_layer(const Invocation& call, Hook proceed);
void note_span(wire::Call call, uint32_t site, int64_t start_ns, int64_t end_ns);
void note_sample(uint32_t site);
void note_step();

// Sends the tables of a window, and its end.
void report(const trace::Look& look, std::vector<trace::Activity> activities);

// The operator for which this thread is giving the GPU work, or -1. It needs no GIL, and may take it.
constexpr int32_t kOwnWork = -2;  // the probe's, such as the copy of a loss
int32_t launching_operator(bool is_graph);

}  // namespace torchpulse::probe::operators
