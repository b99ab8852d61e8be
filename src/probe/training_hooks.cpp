#include "probe/graph_streaks.h"
#include "probe/hooks.h"
#include "probe/observer.h"
#include "probe/spans.h"

namespace torchpulse::probe {
namespace {

bool backward_option(const Invocation& call, Py_ssize_t index, PyObject* name) {
  PyObject* value = call.argument(index);
  return (value ? value : call.keyword(name)) == Py_True;
}

// Only an accumulation divides its losses, and only its later batches need to say so. A loop that has gone on for long
// without an optimizer accumulates nothing.
bool is_divided(PyObject* loss) {
  constexpr int64_t kLongestAccumulation = 1024;
  const Recording& now = state.now;
  const bool may_accumulate = now.source != StepSource::backward || now.steps < kLongestAccumulation;
  if (now.backwards_in_step == 0 || !may_accumulate || !is_plain_tensor(loss)) return false;
  const Ref node = state.tensor.grad_fn.of(loss);
  if (!node) return false;
  const Ref name = attribute(reinterpret_cast<PyObject*>(Py_TYPE(node.get())), TORCHPULSE_NAME("__name__"));
  return text_of(name.get()).starts_with("DivBackward");
}

// A single value, which keeps neither the script's tensor nor its graph alive.
Ref detached_loss(PyObject* loss) {
  if (!is_plain_tensor(loss) || integer_or(state.tensor.numel.call(loss).get(), 0) != 1) return {};
  return state.tensor.detach.call(loss);
}

// run_backward(tensors, grad_tensors, keep_graph, create_graph, inputs, allow_unreachable, accumulate_grad)
wire::Backward backward_of(const Invocation& call) {
  const bool accumulates = backward_option(call, 6, TORCHPULSE_NAME("accumulate_grad"));
  const bool builds_graph =
      !accumulates && (backward_option(call, 3, TORCHPULSE_NAME("create_graph")) || inside_forward());
  // Without an optimizer the line is what tells one backward call from another, so it is always looked up.
  const uint32_t site = state.now.source > StepSource::backward
                            ? usual_site(Call::backward, state.now.backwards_in_step)
                            : current_site();
  return {.site = site, .accumulates = accumulates, .builds_graph = builds_graph};
}

PyObject* first_output(const Invocation& call) {
  PyObject* outputs = call.argument(0);
  return outputs && PyTuple_CheckExact(outputs) && Py_SIZE(outputs) > 0 ? PyTuple_GetItem(outputs, 0) : nullptr;
}

void capture_backward(const Invocation& call) {
  const wire::Backward backward = backward_of(call);
  if (backward.builds_graph) return;
  Ref loss = state.now.unscaled_loss ? std::move(state.now.unscaled_loss) : detached_loss(first_output(call));
  CapturedGraph* graph = captured_graph();
  if (!graph || graph->backward) return;
  graph->backward = backward;
  graph->loss = std::move(loss);
}

bool capture_update(PyObject* optimizer) {
  const uint32_t number = optimizer_number(optimizer);
  if (number == 0) return false;
  const wire::Update update{current_site(), number};
  if (CapturedGraph* graph = captured_graph(); graph && !graph->update) graph->update = update;
  return true;
}

// The depth of the open optimizer span, or the current depth if there is none.
uint8_t optimizer_depth() {
  const Recording& now = state.now;
  return static_cast<uint8_t>(std::find(now.spans.begin(), now.spans.begin() + now.depth, Call::step) -
                              now.spans.begin());
}

}  // namespace

void note_unscaled_loss(PyObject* loss) {
  if (!observing(Claim::weak)) return;
  state.now.unscaled_is_divided = is_divided(loss);
  state.now.unscaled_loss = detached_loss(loss);
}

PyObject* on_backward(const Invocation& call) {
  if (!observing(Claim::training)) return call.proceed();
  if (state.now.capturing) capture_backward(call);
  if (inside_opaque_span()) return call.proceed();

  if (!end_streak(first_output(call))) return nullptr;
  wire::Backward backward = backward_of(call);
  if (PyObject* output = first_output(call); output && !backward.builds_graph) {
    const Ref unscaled = std::move(state.now.unscaled_loss);
    state.now.loss_is_finite = true;
    backward.loss = report_loss(unscaled ? unscaled.get() : output);
    if (backward.loss < 0) return nullptr;
    backward.divided_loss = backward.loss > 0 && (unscaled ? state.now.unscaled_is_divided : is_divided(output));
    ++state.now.backwards_in_step;
    if (backward.loss > 0 && !state.now.loss_is_finite && !show_bad_loss(output)) return nullptr;
  }
  const uint8_t depth = enter_span(backward.pack());
  PyObject* result = show("backward", first_output(call)) ? call.proceed() : nullptr;
  if (result) result = unless_interrupted(show("gradients"), result);
  leave_span(depth, !result);
  return result ? unless_interrupted(after_span(depth), result) : nullptr;
}

// hook(optimizer, args, kwargs). The Python function is empty, so it need not run.
PyObject* on_step_begin(const Invocation& call) {
  return begin_optimizer(call.argument(0), false) ? Ref::borrow(Py_None).release() : nullptr;
}

PyObject* on_step_end(const Invocation& /*call*/) {
  return end_optimizer(false) ? Ref::borrow(Py_None).release() : nullptr;
}

PyObject* on_step_function(const Invocation& call) {
  PyObject* optimizer = state.now.depth == 0 ? call.argument(0) : nullptr;
  if (!optimizer) return call.proceed();
  if (!begin_optimizer(optimizer, true)) return nullptr;
  PyObject* result = call.proceed();
  if (result) return unless_interrupted(end_optimizer(true), result);
  if (observing(Claim::weak)) leave_span(0, true);
  return nullptr;
}

bool begin_optimizer(PyObject* optimizer, bool guarded) {
  if (!optimizer || !observing(Claim::training)) return true;
  if (state.now.capturing) return capture_update(optimizer);
  if (inside_opaque_span()) return true;
  Recording& now = state.now;
  if (const uint8_t open = optimizer_depth(); open < now.depth) {
    if (now.step_is_guarded || (!guarded && recursion_depth() > 1)) {
      ++now.nested_steps;
      return show("inner_update", optimizer);
    }
    // The last step raised, and PyTorch calls no hook then.
    leave_span(open, true);
  }
  const uint32_t number = optimizer_number(optimizer);
  if (number == 0) return false;
  now.nested_steps = 0;
  now.step_is_guarded = guarded;
  enter_span(wire::Update{usual_site(Call::step, number), number}.pack());
  return show("update", optimizer);
}

bool end_optimizer(bool guarded) {
  Recording& now = state.now;
  if (!observing(Claim::weak) || inside_opaque_span()) return true;
  const uint8_t depth = optimizer_depth();
  if (depth == now.depth) return true;
  if (now.nested_steps > 0 && !guarded) {
    --now.nested_steps;
    return true;
  }
  now.backwards_in_step = 0;
  const bool fine = show("updated");
  leave_span(depth);
  return fine && after_span(depth);
}

}  // namespace torchpulse::probe
