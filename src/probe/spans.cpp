#include "probe/spans.h"

#include <cmath>

#include "probe/loss_copies.h"
#include "probe/observer.h"
#include "probe/stack_reading.h"

namespace torchpulse::probe {
namespace {

std::optional<double> float_in(PyObject* object) {
  return object && PyFloat_CheckExact(object) ? std::optional(PyFloat_AsDouble(object)) : std::nullopt;
}

// item() goes through the dispatcher twice, and costs more than all else that the probe does in a step.
std::optional<double> cpu_element(PyObject* tensor, const void* known) {
  if (const float* value = known && layout.type(known) == kFloat32Type ? layout.first_float(known) : nullptr)
    return *value;
  const bool was_in_wait = std::exchange(state.now.in_wait, true);
  const Ref value = state.tensor.item.call(tensor);
  state.now.in_wait = was_in_wait;
  return float_in(value.get());
}

bool end_look(int64_t steps) {
  const Ref count(PyLong_FromLongLong(steps));
  return static_cast<bool>(call_back(state.callbacks.end_look.get(), count.get()));
}

// Counts the step, and calls the Python tick if that is due.
bool tick(int64_t time_ns) {
  Recording& now = state.now;
  if (now.source > now.counted_source) {
    now.counted_source = now.source;
    now.steps = 0;
    state.loop_began_ns = now.first_step_ns = time_ns;
    now.next_tick_ns = 0;
  }
  const int64_t step = now.steps++;
  if (step == 1) start_sampler();
  if (time_ns < now.next_tick_ns && step != 1) return true;
  note_loop_functions(PyEval_GetFrame(), step == 0);
  if (step > 0) state.typical_step_ns = (time_ns - now.first_step_ns) / step;
  const Ref number(PyLong_FromLongLong(step));
  const Ref pause = call_back(state.callbacks.tick.get(), number.get());
  now.next_tick_ns = time_ns + integer_or(pause.get(), kSecond);
  return static_cast<bool>(pause);
}

// Under a weaker source any call might be better evidence, which the hooks must know at once.
void open_backlog() {
  constexpr int64_t kShortStep = 5 * kMillisecond, kSettledSteps = 32;
  Recording& now = state.now;
  const bool is_short = state.typical_step_ns.load(std::memory_order_relaxed) < kShortStep;
  const bool is_observed = shows_calls() || now.observed.steps_to_wait > 0;
  if (is_short && !is_observed && now.steps >= kSettledSteps && now.source >= StepSource::optimizer)
    now.backlog.open_until_ns = std::min(now.next_tick_ns, now.looks.quiet_until_ns());
}

}  // namespace

bool after_step() {
  using Action = loops::LookSchedule::Action;
  Recording& now = state.now;
  if (now.is_traced) operators::note_step();
  if (!show_step()) return false;
  if (now.generation_seen != now.segmenter.generation()) {
    now.generation_seen = now.segmenter.generation();
    now.observed.bad_losses = 0;
    if (now.looks.restart() && !end_look(0)) return false;
  }
  const int64_t time_ns = state.last_event_ns.load(std::memory_order_relaxed);
  const Action action = now.looks.after_step(time_ns);
  if (action == Action::end) {
    const bool is_spoiled = std::exchange(now.has_compiled_in_look, false) && now.looks.repeat_soon();
    if (!end_look(is_spoiled ? 0 : loops::LookSchedule::kSteps)) return false;
  }
  if (!tick(time_ns)) return false;
  if (now.labels_buffers) buffers::label(Call::item);  // a loop of reads alone enters no span
  open_backlog();
  return action != Action::begin || call_back(state.callbacks.begin_look.get());
}

int64_t report_loss(PyObject* loss) {
  std::optional<double> value = float_in(loss);
  if (is_plain_tensor(loss)) {
    const void* known = layout.tensor_of(loss);
    if ((known ? layout.elements(known) : integer_or(state.tensor.numel.call(loss).get(), 0)) != 1) return 0;
    if (!is_on_cpu(loss)) {
      if (known && loss_copies::copy(known, state.now.losses + 1)) return ++state.now.losses;
      const Ref number(PyLong_FromLongLong(state.now.losses + 1));
      const Ref kept = call_back(state.callbacks.keep_loss.get(), loss, number.get());
      return !kept ? -1 : kept.get() == Py_True ? ++state.now.losses : 0;
    }
    value = cpu_element(loss, known);
  }
  if (!value) return 0;
  state.now.loss_is_finite = std::isfinite(*value);
  emit(wire::Loss{++state.now.losses, *value}.pack());
  return state.now.losses;
}

}  // namespace torchpulse::probe
