// The probe's state. Only a thread that holds the GIL touches it, which makes the ring single-writer.
#pragma once

#include <atomic>
#include <unordered_map>

#include "base/clock.h"
#include "loops/look_schedule.h"
#include "loops/segmenter.h"
#include "probe/graphs.h"
#include "probe/identities.h"
#include "probe/sites.h"
#include "probe/tensor_members.h"
#include "probe/torch_layout.h"
#include "wire/channel.h"

namespace torchpulse::probe {

using wire::Call;
using wire::Event;
using wire::Type;

enum class Mode : uint8_t {
  off,
  dormant,  // a child process: it gets a ring only if it turns out to train
  on,
};

// What the Python side lends the hooks; _recorder/lifecycle.py defines them.
struct Callbacks {
  Ref tensor_type, parameter_type, is_grad_enabled, set_eval_frame, is_mode_enabled, disable_modes;
  Ref wake, describe_model, inside_model, describe_optimizer, describe_loader, note_device;
  Ref keep_loss, tick, after_wait, begin_look, end_look;
  Ref observer, check_streak, end_streak;
  Ref describe_decoder, running_loop, current_task, int32, int64;  // _recorder/requests.py
};

struct Instruction {
  PyObject* code;
  int64_t instruction;
  bool operator==(const Instruction&) const = default;
};

struct InstructionHash {
  size_t operator()(const Instruction& key) const { return reinterpret_cast<size_t>(key.code) + 31 * key.instruction; }
};

struct UsualSite {
  int64_t identity = 0;
  uint32_t site = 0, streak = 0, skipped = 0;
};

// Events that the segmenter has yet to read. A step's own work pushes the segmenter's code out of the cache, so short
// steps in which nothing is due are read a dozen at a time.
struct Backlog {
  int64_t open_until_ns = 0;
  size_t size = 0;
  std::array<Event, 128> events{};
};

enum class Detail : uint8_t { none, models, layers };

// What Python has asked to be shown (observer.h), and what it is told if a loss is not finite.
struct Observed {
  Detail detail = Detail::none;
  int64_t steps_to_wait = 0;  // until it is told of one step; 0 for never
  int bad_losses = 0;         // that it was told of, in this segment
  uint32_t batch_size = 0;
  uint32_t largest_plain_batch = 0, last_plain_batch = 0;  // without gradients; the second is 0 after a call with them
  uint32_t last_plain_calls = 0;                           // in a row, with that batch
  std::array<const void*, 4> inputs{};  // of the latest call with gradients: only addresses, so nothing is kept alive
};

// See graph_streaks.h.
struct GraphStreak {
  int64_t calls = 0, first_check = 2, next_check = 2;
  bool training_mode = false;  // of the latest call
};

// A model that is given token ids.
struct Decoder {
  int64_t weight_bytes = 0;           // that one token reads
  std::vector<int64_t> vocabularies;  // the sizes of its embeddings
};

// All that belongs to one ring.
struct Recording {
  wire::MappedRing mapping;
  wire::RingWriter ring;

  PyThreadState* thread = nullptr;  // the training thread; hooks ignore the others
  std::array<Call, wire::kMaxDepth> spans{};
  uint8_t depth = 0;
  bool is_traced = false;  // operator_trace.h follows a look
  bool labels_buffers = false, has_compiled_in_look = false;
  bool in_wait = false;
  int nested_steps = 0;  // optimizers inside an optimizer
  bool step_is_guarded = false;

  // The recorder has a segmenter of its own, which comes to the same steps from the same events.
  loops::Segmenter segmenter;
  StepSource source = StepSource::none;  // the segmenter's, at hand
  std::optional<uint8_t> step_depth;     // of the open span that has begun a step
  uint64_t generation_seen = 0;
  loops::LookSchedule looks;
  StepSource counted_source = StepSource::none;
  int64_t steps = 0;  // since the source last got better
  int64_t first_step_ns = 0, next_tick_ns = 0;
  int64_t stall_ns = 0;  // for the sampler; 0 for none
  bool want_wait = false, device_seen = false, threads_noted = false, sampler_paused = false;

  Observed observed;
  GraphStreak streak;
  bool loss_is_finite = true;  // the latest that was on the CPU
  int64_t losses = 0;
  int backwards_in_step = 0;
  Ref unscaled_loss;
  bool unscaled_is_divided = false;
  Identities identities;
  std::unordered_map<PyObject*, CapturedGraph> graphs;
  PyObject* capturing = nullptr;
  std::array<std::array<UsualSite, 4>, static_cast<size_t>(Call::step) + 1> usual_sites{};
  size_t usual_sites_begun = 0;
  uint64_t last_shape_hash = 0;
  uint32_t last_shape = 0;
  int inner_calls_to_see = 0;  // of a model that is being described

  std::unordered_map<PyObject*, FileKind> file_kinds;  // by code object, to which it holds a reference
  std::unordered_map<Instruction, uint32_t, InstructionHash> sites;
  std::unordered_map<std::string, uint32_t> lines, names;
  size_t sample_details = 0, names_of_looks = 0;                             // that have asked for a name
  std::array<std::pair<int64_t, uint32_t>, wire::kMaxDepth> traced_spans{};  // the start and the site of each
  std::unordered_map<uint64_t, uint32_t> shapes;
  Backlog backlog;
  std::unordered_map<uint32_t, Decoder> decoders;   // by module
  std::unordered_map<uint32_t, bool> served_sites;  // whether a server called the line
};

struct State {
  Mode mode = Mode::off;
  int muted = 0;
  Recording now;
  Callbacks callbacks;
  TensorMembers tensor;
  unsigned long main_thread = 0;  // as Python numbers threads
  // For the sampler, which reads them without the GIL.
  std::atomic<int64_t> last_event_ns{0};
  std::atomic<int64_t> typical_step_ns{0};
  std::atomic<int64_t> loop_began_ns{0};
  std::atomic<uint64_t> thread_number{0};  // the system's, of the training thread
};

// Never destroyed: a hook can run while the process exits.
inline State& state = *new State;

inline void emit(Event event) {
  if (state.mode != Mode::on) return;
  if (event.time_ns == 0) event.time_ns = now_ns();
  state.now.ring.write(event);
}

// Feeds the segmenter the backlog, and then this event. True if the event begins a step.
bool feed_segmenter(const Event& event);

// For the events that the segmenter reads. True if this one begins a step whose end after_step() must see.
inline bool emit_to_segmenter(const Event& event) {
  emit(event);
  Backlog& backlog = state.now.backlog;
  const bool is_better_source = event.type == Type::step && state.now.source != StepSource::explicit_call;
  const bool can_wait = state.last_event_ns.load(std::memory_order_relaxed) < backlog.open_until_ns &&
                        backlog.size < backlog.events.size() && !is_better_source;
  if (!can_wait) return feed_segmenter(event);
  backlog.events[backlog.size++] = event;
  return false;
}

inline bool emit_text(Event event, std::string_view text) {
  event.time_ns = now_ns();
  return state.mode == Mode::on && state.now.ring.write(event, text);
}

// Only plain tensors: asking a subclass anything runs its __torch_function__.
inline bool is_plain_tensor(PyObject* object) {
  const auto* type = object ? reinterpret_cast<PyObject*>(Py_TYPE(object)) : nullptr;
  return type && (type == state.callbacks.tensor_type.get() || type == state.callbacks.parameter_type.get());
}

inline bool is_on_cpu(PyObject* tensor) {
  if (const void* known = layout.tensor_of(tensor)) return layout.device(known).type == kCpuDevice;
  return state.tensor.is_cpu.of(tensor).get() != Py_False;
}

// Starts a recording. False if the recorder cannot be reached.
bool connect_to(const std::string& address);
void disconnect(Mode next);

// Whether a hook should record this call. A strong claim, such as a backward pass, can wake a dormant process and make
// this thread the training thread.
enum class Claim : uint8_t { weak, loop, training };
bool claim_slowly(Claim claim);
inline bool observing(Claim claim) {
  if (state.mode == Mode::on && state.now.thread == PyThreadState_Get()) return state.muted == 0;
  return state.mode != Mode::off && claim_slowly(claim);
}

// Calls into our Python with the hooks muted and torch.compile looking away. That code catches its own errors, so null
// means an exception that is the script's, such as KeyboardInterrupt, and the hook must pass it on.
Ref call_back(PyObject* function, PyObject* first = nullptr, PyObject* second = nullptr, PyObject* third = nullptr);

}  // namespace torchpulse::probe
