#include "probe/graphs.h"

#include "probe/requests.h"
#include "probe/spans.h"

namespace torchpulse::probe {
namespace {

int64_t replay_start_ns = 0;
uint32_t replayed_module = 0;

// A span that takes no time. False with the script's exception set.
bool make_mark(const Event& enter) {
  const uint8_t depth = enter_span(enter);
  leave_span(depth);
  return after_span(depth);
}

}  // namespace

void begin_capture(PyObject* graph) {
  if (!observing(Claim::loop) || state.now.depth > 0 || !forget_at_its_end(graph)) return;
  state.now.graphs[graph] = {};
  state.now.capturing = graph;
  enter_span({.call = Call::compile, .site = current_site()});
}

void end_capture() {
  if (!state.now.capturing || !observing(Claim::weak)) return;
  state.now.capturing = nullptr;
  leave_span(0);
}

bool begin_replay(PyObject* graph) {
  if (!observing(Claim::loop) || state.now.depth > 0) return false;
  const auto captured = state.now.graphs.find(graph);
  const bool has_model = captured != state.now.graphs.end() && captured->second.forward;
  wire::Forward forward = has_model ? *captured->second.forward : wire::Forward{.is_model = true};
  if (!has_model) {
    KnownModule& known = known_module(graph);
    forward.module = known.number;
    if (!known.is_model) emit_text(wire::ModelDefinition{known.number}.pack(), "CUDAGraph");
    known.is_model = true;
  }
  forward.is_replay = true;
  forward.site = usual_site(Call::forward, forward.module | int64_t{1} << 55);
  replay_start_ns = requests::start_of_call(true);
  replayed_module = forward.module;
  enter_span(forward.pack());
  return true;
}

bool end_replay(PyObject* graph) {
  leave_span(0);
  if (!after_span(0)) return false;
  if (replay_start_ns != 0 && !Ref(requests::end_call(replay_start_ns, replayed_module, nullptr, new_none())))
    return false;
  const auto captured = state.now.graphs.find(graph);
  if (captured == state.now.graphs.end()) return true;
  std::optional<wire::Backward> backward = captured->second.backward;
  const std::optional<wire::Update> update = captured->second.update;
  if (backward) {
    const Ref loss = Ref::borrow(captured->second.loss.get());
    backward->loss = report_loss(loss.get());
    if (backward->loss < 0 || !make_mark(backward->pack())) return false;
  }
  if (!update) return true;
  state.now.backwards_in_step = 0;
  return make_mark(update->pack());
}

}  // namespace torchpulse::probe
