// The spans of the training thread, and the end of a step.
#pragma once

#include "probe/buffer_trace.h"
#include "probe/operator_trace.h"
#include "probe/sampler.h"
#include "probe/state.h"

namespace torchpulse::probe {

// Loading, saving, compiling and backward own all that happens inside them.
inline bool inside_opaque_span() {
  const Recording& now = state.now;
  if (now.in_wait || now.depth == wire::kMaxDepth) return true;
  if (now.depth == 0) return false;
  const Call inner = now.spans[now.depth - 1];
  return inner != Call::forward && inner != Call::step;
}

inline bool inside_forward() { return state.now.depth > 0 && state.now.spans[state.now.depth - 1] == Call::forward; }

inline bool inside_span(Call call) {
  const Recording& now = state.now;
  return std::count(now.spans.begin(), now.spans.begin() + now.depth, call) > 0;
}

// The graph that the script is capturing, or null.
inline CapturedGraph* captured_graph() {
  const auto found = state.now.graphs.find(state.now.capturing);
  return found == state.now.graphs.end() ? nullptr : &found->second;
}

// Returns the depth to pass to leave_span.
inline uint8_t enter_span(Event event) {
  Recording& now = state.now;
  event.type = Type::enter;
  event.depth = now.depth;
  if (now.step_depth >= now.depth) now.step_depth.reset();
  if (emit_to_segmenter(event)) now.step_depth = now.depth;
  if (now.is_traced) now.traced_spans[now.depth] = {now_ns(), event.site};
  if (now.labels_buffers) buffers::label(event.call);
  now.spans[now.depth] = event.call;
  return now.depth++;
}

// Also ends any span inside it that an exception left open.
inline void leave_span(uint8_t depth, bool failed = false, uint32_t batch_size = 0) {
  Recording& now = state.now;
  if (depth >= now.depth) return;
  Event event = wire::Leave{now.spans[depth], depth, failed, batch_size}.pack();
  event.time_ns = now_ns();
  emit_to_segmenter(event);
  if (now.is_traced) {
    const auto [start_ns, site] = std::exchange(now.traced_spans[depth], {});
    operators::note_span(now.spans[depth], site, start_ns, event.time_ns);
  }
  now.depth = depth;
  state.last_event_ns.store(event.time_ns, std::memory_order_relaxed);
  if (now.sampler_paused) start_sampler();
}

// The mark that began a step has ended. Calls into Python if a tick is due, or a close look begins or ends. False, with
// the script's exception set, if that was interrupted.
bool after_step();

// The span at `depth` has ended well. False as after_step() is.
inline bool after_span(uint8_t depth) {
  if (state.now.step_depth != depth) return true;
  state.now.step_depth.reset();
  return after_step();
}

// What a hook returns once it has called after_span or a callback.
inline PyObject* unless_interrupted(bool fine, PyObject* result) {
  if (fine) return result;
  Py_XDECREF(result);
  return nullptr;
}

// Reports a loss now, or has the device's adapter do so later. Returns its number, 0 if it is no single value, or -1
// with the script's exception set.
int64_t report_loss(PyObject* loss);

}  // namespace torchpulse::probe
