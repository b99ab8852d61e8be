#include "probe/batch.h"
#include "probe/graph_streaks.h"
#include "probe/hooks.h"
#include "probe/notes.h"
#include "probe/observer.h"
#include "probe/requests.h"
#include "probe/spans.h"

namespace torchpulse::probe {
namespace {

bool gradients_enabled() {
  return quietly(PyObject_CallNoArgs(state.callbacks.is_grad_enabled.get())).get() == Py_True;
}

uint32_t shape_number(const Batch& batch) {
  constexpr size_t kMaxShapes = 65536, kDescribed = 64;
  auto& shapes = state.now.shapes;
  if (batch.empty()) return 0;
  if (batch.shape_hash() == state.now.last_shape_hash) return state.now.last_shape;
  if (const auto known = shapes.find(batch.shape_hash()); known != shapes.end()) {
    state.now.last_shape_hash = known->first;
    return state.now.last_shape = known->second;
  }
  const auto number = static_cast<uint32_t>(shapes.size() + 1);
  if (number <= kMaxShapes) shapes[batch.shape_hash()] = number;
  if (number <= kDescribed) emit_text({.type = Type::note}, shape_note(number, batch.shape_text()));
  return number;
}

// Without its site.
wire::Forward forward_of(const Invocation& call, const KnownModule& module, bool gradients) {
  wire::Forward forward{.module = module.number, .is_model = module.is_model};
  if (!forward.is_model) return forward;
  forward.gradients = gradients;
  forward.training_mode = attribute(call.argument(0), TORCHPULSE_NAME("training")).get() == Py_True;
  Batch batch;
  for (Py_ssize_t i = 1, count = call.argument_count(); i < count; ++i) batch.add(call.argument(i));
  forward.batch_size = batch.size();
  forward.shape = shape_number(batch);
  Observed& observed = state.now.observed;
  observed.last_plain_calls = batch.size() == observed.last_plain_batch ? observed.last_plain_calls + 1 : 1;
  observed.last_plain_batch = gradients ? 0 : batch.size();
  observed.largest_plain_batch = std::max(observed.largest_plain_batch, observed.last_plain_batch);
  if (!gradients) return forward;
  state.now.identities.latest_with_gradients = forward.module;
  observed.batch_size = batch.size();
  observed.inputs = batch.addresses();
  return forward;
}

// Tells the observer when a model is first called in some way. Once its training has begun, the other ways are new
// again.
bool show_new_mode(PyObject* module, uint8_t seen, const wire::Forward& forward) {
  const auto mode = static_cast<uint8_t>(1 << (2 * int{forward.gradients} + int{forward.training_mode}));
  if (!forward.is_model || (seen & mode) != 0) return true;
  known_module(module).modes = forward.gradients && forward.training_mode ? mode : seen | mode;
  return tell_observer("new_mode", module);
}

PyObject* run_forward(const Invocation& call, const wire::Forward& forward, bool shown) {
  const uint8_t depth = enter_span(forward.pack());
  PyObject* result = shown ? run_shown(call, false) : call.proceed();
  leave_span(depth, !result);
  state.now.inner_calls_to_see = 0;
  return result ? unless_interrupted(after_span(depth), result) : nullptr;
}

PyObject* run_layer(const Invocation& call) {
  if (state.now.observed.detail == Detail::layers && call.argument(0) && observing(Claim::weak))
    return run_shown(call, true);
  if (state.now.inner_calls_to_see == 0 || !observing(Claim::weak)) return call.proceed();
  --state.now.inner_calls_to_see;
  return call_back(state.callbacks.inside_model.get()) ? call.proceed() : nullptr;
}

// No Python runs here: the script is capturing, and may not touch the GPU in any other way.
PyObject* run_in_capture(const Invocation& call) {
  CapturedGraph* graph = captured_graph();
  if (graph && !graph->forward) {
    const KnownModule module = known_module(call.argument(0));
    if (module.is_model) graph->forward = forward_of(call, module, gradients_enabled());
  }
  return call.proceed();
}

// The open calls inside which modules are ignored, on this thread and on all. The second is quicker to ask.
thread_local int ignoring_here = 0;
int ignoring_anywhere = 0;

PyObject* run_ignoring_modules(const Invocation& call) {
  ++ignoring_anywhere;
  ++ignoring_here;
  PyObject* result = call.proceed();
  --ignoring_here;
  --ignoring_anywhere;
  return result;
}

// The autograd engine's threads and DataParallel's work for a call of the training thread.
bool works_for_training_thread(PyObject* module) {
  return inside_span(Call::backward) || stored_attribute(module, TORCHPULSE_NAME("_is_replica")).get() == Py_True;
}

PyObject* run_on_other_thread(const Invocation& call) {
  if (works_for_training_thread(call.argument(0))) return run_ignoring_modules(call);
  const bool gradients = gradients_enabled();
  const int64_t start_ns = requests::start_of_call(gradients);
  const KnownModule* module = described_module(call.argument(0), gradients);
  if (!module) return nullptr;
  const bool is_model = module->is_model;
  const uint32_t number = module->number;
  PyObject* result = run_ignoring_modules(call);
  if (result && is_model) emit({.type = Type::other_thread_call});
  return is_model && start_ns != 0 ? requests::end_call(start_ns, number, &call, result) : result;
}

PyObject* run_module(const Invocation& call) {
  const bool on_other_thread = state.now.thread && state.now.thread != PyThreadState_Get();
  if (!on_other_thread && inside_forward()) return run_layer(call);
  PyObject* module = call.argument(0);
  if (!module || (ignoring_anywhere > 0 && ignoring_here > 0)) return call.proceed();
  if (!observing(Claim::loop))
    return state.now.thread != PyThreadState_Get() && state.mode == Mode::on ? run_on_other_thread(call)
                                                                             : call.proceed();
  if (inside_opaque_span()) return state.now.capturing ? run_in_capture(call) : call.proceed();

  const bool gradients = gradients_enabled();
  const int64_t start_ns = requests::start_of_call(gradients);
  const KnownModule* known = described_module(module, gradients);
  if (!known) return nullptr;
  const KnownModule described = *known;
  wire::Forward forward = forward_of(call, described, gradients);
  if (!show_new_mode(module, described.modes, forward)) return nullptr;
  forward.site = usual_site(Call::forward, forward.module | int64_t{forward.pack().flags} << 56);
  PyObject* result = run_forward(call, forward, shows_calls() && forward.is_model);
  if (start_ns != 0 && forward.is_model) result = requests::end_call(start_ns, forward.module, &call, result);
  if (!forward.gradients) return result;
  return unless_interrupted(extend_streak(result, forward.training_mode), result);
}

}  // namespace

PyObject* on_module_call(const Invocation& call) {
  return state.now.is_traced ? operators::run_as_layer(call, run_module) : run_module(call);
}

// A compiled function runs its modules without calling them.
PyObject* on_compiled_graph(const Invocation& call) {
  if (state.now.depth > 0 || !call.argument(0) || !observing(Claim::loop) || inside_opaque_span())
    return call.proceed();
  const int64_t start_ns = requests::start_of_call(true);
  const uint32_t module = known_module(call.argument(0)).number;
  PyObject* result = run_forward(
      call, {.site = current_site(), .module = module, .is_model = true, .gradients = true, .training_mode = true},
      false);
  return start_ns != 0 ? requests::end_call(start_ns, module, nullptr, result) : result;
}

// The tracer would record whatever a hook asks of a tensor.
PyObject* on_trace(const Invocation& call) {
  const bool mutes = !state.now.thread || state.now.thread == PyThreadState_Get();
  if (mutes) ++state.muted;
  PyObject* result = run_ignoring_modules(call);
  if (mutes && state.muted > 0) --state.muted;
  return result;
}

}  // namespace torchpulse::probe
