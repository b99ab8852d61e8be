#include "probe/operator_calls.h"

#include <memory>

#include "probe/loaded_library.h"

namespace torchpulse::probe::operator_calls {
namespace {

struct NoContext {};
using Start = std::unique_ptr<NoContext> (*)(const void* call);
using End = void (*)(const void* call, NoContext*);

// at::RecordFunctionCallback, the same from PyTorch 2.1 to 2.16. For a later one, Python checks its header first.
struct Callback {
  Start start = nullptr;
  End end = nullptr;
  double probability = 1;
  std::array<bool, 10> scopes{};
  bool needs_inputs = false, needs_outputs = false, needs_ids = false;
};
constexpr size_t kFunctionScope = 0, kBackwardScope = 1;

// c10::IValue
struct Value {
  const void* payload;
  uint32_t tag;
};

struct Dispatcher {
  uint64_t (*add_callback)(Callback) = nullptr;
  void (*remove_callback)(uint64_t) = nullptr;
  const char* (*name_of)(const void* call) = nullptr;
  uint64_t (*peek_number)() = nullptr;
  // In a RecordFunction. The node's number lies just before the inputs.
  size_t inputs = 0, outputs = 0;
  uint32_t tensor_tag = 0;
  bool is_known = false;
  Listener listener{};
} dispatcher;

thread_local std::array<uint64_t, 2> own_callbacks{};

struct Lesson {
  const void *left = nullptr, *right = nullptr;
  const void *call = nullptr, *product = nullptr;
} lesson;

// The inputs are a pointer and a count. They lie on the stack close to the call, so only such a pointer is followed.
std::unique_ptr<NoContext> find_inputs(const void* call) {
  constexpr size_t kFirst = 96, kLast = 256;
  constexpr uintptr_t kNear = 2048;
  for (size_t offset = kFirst; offset <= kLast && dispatcher.inputs == 0; offset += 8) {
    const auto distance = field_at<uintptr_t>(call, offset) - reinterpret_cast<uintptr_t>(call) + kNear;
    if (distance > 2 * kNear || field_at<size_t>(call, offset + 8) != 2) continue;
    const auto* values = field_at<const Value*>(call, offset);
    if (values[0].payload != lesson.left || values[1].payload != lesson.right || values[0].tag != values[1].tag)
      continue;
    dispatcher.inputs = offset;
    dispatcher.tensor_tag = values[0].tag;
    lesson.call = call;
  }
  return nullptr;
}

// The outputs are a vector, which follows the inputs at once or after a map of keywords.
void find_outputs(const void* call, NoContext* /*context*/) {
  constexpr size_t kFarthest = 80;
  if (call != lesson.call || dispatcher.outputs != 0) return;
  for (size_t offset = dispatcher.inputs + 16; offset <= dispatcher.inputs + kFarthest; offset += 8) {
    const auto [first, end, room] = field_at<std::array<uintptr_t, 3>>(call, offset);
    if (first == 0 || end != first + sizeof(Value) || room != end) continue;
    dispatcher.outputs = offset;
    lesson.product = field_at<const Value*>(call, offset)->payload;
    return;
  }
}

class TensorList {
 public:
  TensorList(const Value* values, size_t count) {
    for (size_t i = 0; i < count && size_ < tensors_.size(); ++i) {
      if (values[i].tag == dispatcher.tensor_tag && values[i].payload) tensors_[size_++] = values[i].payload;
    }
  }
  std::span<const void* const> all() const { return {tensors_.data(), size_}; }

 private:
  std::array<const void*, 8> tensors_{};
  size_t size_ = 0;
};

std::unique_ptr<NoContext> on_operator_start(const void* call) {
  const TensorList inputs(field_at<const Value*>(call, dispatcher.inputs),
                          field_at<size_t>(call, dispatcher.inputs + 8));
  dispatcher.listener.enter(call, dispatcher.name_of(call), inputs.all());
  return nullptr;
}

void on_operator_end(const void* call, NoContext* /*context*/) {
  const auto [first, end] = field_at<std::array<const Value*, 2>>(call, dispatcher.outputs);
  dispatcher.listener.leave(call, TensorList(first, static_cast<size_t>(end - first)).all());
}

std::unique_ptr<NoContext> on_node_start(const void* call) {
  dispatcher.listener.enter_node(field_at<int64_t>(call, dispatcher.inputs - 8));
  return nullptr;
}

uint64_t watch_operators(Start start, End end) {
  Callback callback{.start = start, .end = end, .needs_inputs = true, .needs_outputs = true};
  callback.scopes[kFunctionScope] = true;
  return dispatcher.add_callback(callback);
}

bool find_functions(const std::string& path) {
  const LoadedLibrary library(path);
  return library.find(dispatcher.add_callback, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE") &&
         (library.find(dispatcher.remove_callback, "_ZN2at14removeCallbackEm") ||
          library.find(dispatcher.remove_callback, "_ZN2at14removeCallbackEy")) &&
         library.find(dispatcher.name_of, "_ZNK2at14RecordFunction4nameEv") &&
         library.find(dispatcher.peek_number, "_ZN2at15sequence_number4peekEv");
}

}  // namespace

bool learn(const std::string& path, const void* left, const void* right, PyObject* multiply) {
  if (dispatcher.is_known || !find_functions(path)) return dispatcher.is_known;
  lesson = {left, right};
  const uint64_t handle = watch_operators(find_inputs, find_outputs);
  const Ref product = quietly(PyObject_CallNoArgs(multiply));
  dispatcher.remove_callback(handle);
  dispatcher.is_known = product && lesson.product && PyLong_AsVoidPtr(product.get()) == lesson.product;
  return dispatcher.is_known;
}

bool listen(const Listener& listener) {
  if (!dispatcher.is_known) return false;
  stop_listening();
  dispatcher.listener = listener;
  // With its inputs held, a node could not hand a gradient over without copying it.
  Callback nodes{.start = on_node_start};
  nodes.scopes[kBackwardScope] = true;
  own_callbacks = {watch_operators(on_operator_start, on_operator_end), dispatcher.add_callback(nodes)};
  return true;
}

void stop_listening() {
  for (uint64_t& handle : own_callbacks) {
    if (handle != 0) dispatcher.remove_callback(std::exchange(handle, 0));
  }
}

int64_t next_node_number() { return dispatcher.is_known ? static_cast<int64_t>(dispatcher.peek_number()) : 0; }

}  // namespace torchpulse::probe::operator_calls
