#include "probe/operator_trace.h"

#include <mutex>

#include "probe/layer_names.h"
#include "probe/operator_calls.h"
#include "probe/spans.h"
#include "probe/tables.h"

namespace torchpulse::probe::operators {
namespace {

// The autograd engine's threads write to the look too. Whoever holds the lock must not ask for the GIL.
struct Tracing {
  std::mutex lock;
  std::shared_ptr<trace::Look> look;
  std::atomic<uint64_t> number{0};  // of the look; 0 between looks
  uint64_t last_number = 0;
  TensorDevice device;
  LayerNames layer_names;
};
Tracing& tracing = *new Tracing;

struct ThreadState {
  uint64_t look = 0;
  trace::Caller caller;
  bool is_training_thread = false, is_reading_stack = false;
};

// Null between looks. Never destroyed: PyTorch's threads may run operators while the process exits.
ThreadState* own_state() {
  thread_local ThreadState* state_of_thread = nullptr;
  const uint64_t look = tracing.number.load();
  if (look == 0) return nullptr;
  if (!state_of_thread) state_of_thread = new ThreadState;
  if (state_of_thread->look != look) *state_of_thread = {.look = look};
  return state_of_thread;
}

// Calls visit(look, caller) under the lock, if the thread's look is still on.
template <typename Visit>
void with_look(ThreadState& thread, Visit visit) {
  const std::lock_guard guard(tracing.lock);
  if (tracing.number.load() != thread.look) return;
  visit(*tracing.look, thread.is_training_thread ? tracing.look->training_thread : thread.caller);
}

// The probe's own operators are no part of the step, and neither is what the compiler tries out.
bool is_ignored(const ThreadState& thread) {
  return thread.is_reading_stack || (thread.is_training_thread && (state.muted > 0 || inside_span(Call::compile)));
}

Phase phase_of(Call call) {
  switch (call) {
    case Call::iter:
    case Call::next:
      return Phase::data;
    case Call::forward:
      return Phase::forward;
    case Call::backward:
      return Phase::backward;
    case Call::step:
      return Phase::optimizer;
    case Call::save:
      return Phase::checkpoint;
    case Call::collective:
      return Phase::communication;
    default:
      return Phase::other;
  }
}

// An operator has let go of the GIL by the time it begins.
trace::Place place_on_stack(ThreadState& thread) {
  thread.is_reading_stack = true;
  const PyGILState_STATE gil = PyGILState_Ensure();
  trace::Place place;
  if (state.mode == Mode::on) {
    const HeldError held;
    const bool collects = PyGC_Disable();
    std::tie(place.site, place.library_site) = sites_of(PyEval_GetFrame());
    if (collects) PyGC_Enable();
  }
  PyGILState_Release(gil);
  thread.is_reading_stack = false;
  return place;
}

// With the line if Python has made the call. Nothing if the look has ended.
std::optional<trace::Look::Entry> entry_now(ThreadState& thread, bool may_have_line) {
  std::optional<trace::Look::Entry> entry;
  bool has_line = false;
  with_look(thread, [&](trace::Look&, trace::Caller& caller) {
    entry = {.time_ns = now_ns(), .place = {.layer = caller.layer()}, .phase = Phase::backward};
    has_line = may_have_line && caller.is_in_python();
  });
  if (!entry || !has_line) return entry;
  const trace::Place place = place_on_stack(thread);
  entry->place = {place.site, place.library_site, entry->place.layer};
  entry->next_node_number = operator_calls::next_node_number();
  const Recording& now = state.now;
  if (thread.is_training_thread) entry->phase = now.depth > 0 ? phase_of(now.spans[now.depth - 1]) : Phase::other;
  return entry;
}

class FactList {
 public:
  explicit FactList(std::span<const void* const> tensors) : size_(std::min(tensors.size(), facts_.size())) {
    for (size_t i = 0; i < size_; ++i) facts_[i] = layout.facts(tensors[i], tracing.device);
  }
  trace::Tensors all() const { return {facts_.data(), size_}; }

 private:
  std::array<trace::TensorFacts, 8> facts_;
  size_t size_;
};

// What is left of a freed storage is small, but lies between the CPU's tensors. glibc then cannot use their room again,
// and the heap would grow by all that a look's steps allocate.
void let_go_of_freed_storages(ThreadState& thread, bool at_node) {
  std::vector<const void*> freed;
  with_look(thread, [&](trace::Look& look, trace::Caller& caller) {
    // Further inside PyTorch, the thread may hold a lock for which the GIL's holder waits.
    if (tracing.device.type == kCpuDevice && (at_node || caller.is_in_python())) freed = look.storages.take_pins();
  });
  if (freed.empty()) return;
  const PyGILState_STATE gil = PyGILState_Ensure();
  {
    const HeldError held;
    for (const void* storage : freed) layout.free_weak_reference(storage);
  }
  PyGILState_Release(gil);
}

void on_enter(const void* call, const char* name, std::span<const void* const> inputs) {
  ThreadState* thread = own_state();
  if (!thread || !name || is_ignored(*thread)) return;
  const bool is_node = std::string_view(name).starts_with("autograd::");
  if (thread->is_training_thread) let_go_of_freed_storages(*thread, is_node);
  const auto entry = entry_now(*thread, !is_node);
  if (!entry) return;
  with_look(*thread, [&](trace::Look& look, trace::Caller& caller) {
    look.enter(caller, call, look.name_number(name), FactList(inputs).all(), *entry);
  });
}

void on_leave(const void* call, std::span<const void* const> outputs) {
  if (ThreadState* thread = own_state()) {
    with_look(*thread, [&](trace::Look& look, trace::Caller& caller) {
      look.leave(caller, call, FactList(outputs).all(), now_ns());
    });
  }
}

void on_node(int64_t number) {
  if (ThreadState* thread = own_state())
    with_look(*thread, [number](trace::Look& look, trace::Caller& caller) { look.enter_node(caller, number); });
}

template <typename Visit>
void with_present_look(Visit visit) {
  const std::lock_guard guard(tracing.lock);
  if (tracing.look) visit(*tracing.look);
}

// A backward pass works with a copy of its thread's callbacks, and puts the old ones back. So they are left alone in
// one: any that stay do nothing until the next look takes them off.
bool may_change_callbacks() { return !inside_span(Call::backward); }

// The script's own values and phases take their names from the same stock.
uint32_t ring_name(const trace::Look& look, int64_t number) {
  constexpr size_t kMostNames = 2500;
  if (number == 0) return 0;
  const std::string name(look.name(static_cast<uint32_t>(number)));
  return state.now.names.contains(name) || state.now.names_of_looks++ < kMostNames ? name_number(name) : 0;
}

}  // namespace

void begin(TensorDevice device) {
  const trace::StorageLog::Access access{[](const void* storage) { layout.take_weak_reference(storage); },
                                         [](const void* storage) { return layout.is_alive(storage); }};
  {
    const std::lock_guard guard(tracing.lock);
    tracing.look = std::make_shared<trace::Look>(now_ns(), access, device.type == kCpuDevice);
    tracing.device = device;
    tracing.number = ++tracing.last_number;
  }
  own_state()->is_training_thread = true;
  state.now.is_traced = true;
  if (layout.is_known() && may_change_callbacks()) operator_calls::listen({on_enter, on_leave, on_node});
  if (device.type != kCpuDevice) hurry_sampler();
}

void add_tensor(const void* tensor, trace::MemoryPart part) {
  if (layout.is_known())
    with_present_look([&](trace::Look& look) { look.storages.add(layout.facts(tensor, tracing.device), part); });
}

std::shared_ptr<trace::Look> end() {
  if (may_change_callbacks()) operator_calls::stop_listening();
  state.now.is_traced = false;
  std::shared_ptr<trace::Look> look;
  {
    const std::lock_guard guard(tracing.lock);
    tracing.number = 0;
    look = std::move(tracing.look);
  }
  tracing.layer_names = {};
  if (!look) return nullptr;
  look->close(now_ns());
  for (const void* storage : look->storages.take_pins()) layout.free_weak_reference(storage);
  return look;
}

std::shared_ptr<trace::Look> present_look() {
  const std::lock_guard guard(tracing.lock);
  return tracing.look;
}

// Another thread may have held the lock at the fork.
void forget() {
  if (tracing.number.load() == 0) return;
  operator_calls::stop_listening();
  new (&tracing) Tracing{.last_number = tracing.last_number};
  state.now.is_traced = false;
}

PyObject* run_as_layer(const Invocation& call, Hook proceed) {
  ThreadState* thread = own_state();
  if (!thread || !call.argument(0) || is_ignored(*thread)) return proceed(call);
  const uint64_t number = thread->look;
  const std::string& name = tracing.layer_names.of(call.argument(0));
  bool has_entered = false;
  with_look(*thread, [&](trace::Look& look, trace::Caller& caller) {
    has_entered = caller.is_training_thread || caller.is_in_backward();
    if (has_entered) caller.enter_layer(look.label_number(name));
  });
  PyObject* result = proceed(call);
  if (has_entered && thread->look == number)
    with_look(*thread, [](trace::Look&, trace::Caller& caller) { caller.leave_layer(); });
  return result;
}

void note_span(Call call, uint32_t site, int64_t start_ns, int64_t end_ns) {
  constexpr size_t kMostSpans = 4096;
  if (call == Call::compile) state.now.has_compiled_in_look = true;
  with_present_look([&](trace::Look& look) {
    if (look.spans.size() < kMostSpans && start_ns >= look.start_ns())
      look.spans.push_back({start_ns, end_ns, site, call > Call::collective ? Phase::sync : phase_of(call)});
  });
}

void note_sample(uint32_t site) {
  with_present_look([site](trace::Look& look) { look.samples.push_back({now_ns(), site}); });
}

void note_step() {
  with_present_look([](trace::Look& look) { look.end_step(now_ns()); });
}

void report(const trace::Look& look, std::vector<trace::Activity> activities) {
  trace::Attribution result = trace::attribute(look, std::move(activities));
  std::unordered_map<int64_t, uint32_t> names;
  const auto rename = [&](int64_t& name) {
    const auto [known, is_new] = names.try_emplace(name);
    if (is_new) known->second = ring_name(look, name);
    name = known->second;
  };
  for (wire::WorkRow& row : result.work) {
    for (int64_t* name : {&row.layer, &row.op, &row.kernel}) rename(*name);
  }
  for (wire::KernelRow& row : result.kernels) rename(row.name);
  for (wire::SpanRow& row : result.spans) rename(row.name);
  // The rows refer to each other, so a window with a gap in them is not sent.
  if (emit_rows(result.work) && emit_rows(result.idle) && emit_rows(result.kernels) && emit_rows(result.spans))
    emit(wire::WindowDone{result.kernel_count, result.busy_ns}.pack());
}

int32_t launching_operator(bool is_graph) {
  ThreadState* thread = own_state();
  if (!thread || is_ignored(*thread)) return thread ? kOwnWork : -1;
  int32_t op = -1;
  with_look(*thread, [&op](trace::Look&, trace::Caller& caller) { op = caller.open_operator(); });
  if (op >= 0 && !is_graph) return op;
  auto entry = entry_now(*thread, true);
  if (!entry) return -1;
  with_look(*thread, [&](trace::Look& look, trace::Caller& caller) {
    if (op >= 0) {
      entry->place = look.operators()[static_cast<size_t>(op)].place;
      entry->phase = look.operators()[static_cast<size_t>(op)].phase;
    } else if (!caller.is_in_python()) {
      entry->phase = Phase::other;
    }
    op = look.add_launch(is_graph ? "CUDA graph" : "", kUncounted | (is_graph ? kGraphReplay : 0), *entry);
  });
  return op;
}

}  // namespace torchpulse::probe::operators
