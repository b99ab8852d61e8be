#include "trace/metal_hook.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "base/apple_paths.h"
#include "base/clock.h"

namespace torchpulse::trace::metal {
namespace {

using Id = void*;
using Selector = const void*;

constexpr uint64_t kCommitted = 2, kFailed = 5;  // of MTLCommandBufferStatus

class Obstacle : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename Pointer>
Pointer symbol_in(const char* path, const char* name) {
  const char* root = std::getenv(apple::kRootVariable);
  void* library = dlopen((std::string(root ? root : "") + path).c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* address = library ? dlsym(library, name) : nullptr;
  if (!address) throw Obstacle(std::string("this macOS lacks ") + name);
  return reinterpret_cast<Pointer>(address);
}

struct Runtime {
  template <typename Pointer>
  static Pointer objc(const char* name) {
    return symbol_in<Pointer>(apple::kObjcPath, name);
  }

  Id (*class_of)(Id) = objc<decltype(class_of)>("object_getClass");
  Selector (*selector)(const char*) = objc<decltype(selector)>("sel_registerName");
  void* (*method)(Id type, Selector) = objc<decltype(method)>("class_getInstanceMethod");
  void* (*implementation)(void* method) = objc<decltype(implementation)>("method_getImplementation");
  void* (*replace)(void* method, void*) = objc<decltype(replace)>("method_setImplementation");
  const char* (*encoding)(void* method) = objc<decltype(encoding)>("method_getTypeEncoding");
  void* (*push_pool)() = objc<decltype(push_pool)>("objc_autoreleasePoolPush");
  void (*pop_pool)(void*) = objc<decltype(pop_pool)>("objc_autoreleasePoolPop");
};

// A method of one class, called through its function.
template <typename Result, typename... Arguments>
class Method {
 public:
  Method() = default;
  Method(const Runtime& runtime, Id object, const char* name) : selector_(runtime.selector(name)) {
    void* method = object && selector_ ? runtime.method(runtime.class_of(object), selector_) : nullptr;
    if (!method) throw Obstacle(std::string("Metal does not answer ") + name);
    function_ = reinterpret_cast<Function>(runtime.implementation(method));
  }
  Result operator()(Id object, Arguments... arguments) const { return function_(object, selector_, arguments...); }

 private:
  using Function = Result (*)(Id, Selector, Arguments...);
  Selector selector_ = nullptr;
  Function function_ = nullptr;
};

template <typename Result, typename... Arguments>
Result send(const Runtime& runtime, Id object, const char* name, Arguments... arguments) {
  return Method<Result, Arguments...>(runtime, object, name)(object, arguments...);
}

// By the Blocks ABI. A global block is never copied, and one serves all buffers, since it is given its buffer.
struct Block {
  struct Descriptor {
    uintptr_t reserved, size;
  };
  void* type;
  int flags, reserved;
  void (*invoke)(void* block, Id buffer);
  const Descriptor* descriptor;
};

// The thread that commits fills a slot, Metal's thread completes it, and the reader frees it.
struct Slot {
  enum class State : uint8_t { free, committed, ended };

  std::atomic<Id> in_flight{nullptr};
  std::atomic<State> state{State::free};
  Buffer buffer;
};

// Never destroyed: handlers run while the process exits.
struct Hook {
  static constexpr uint64_t kSlots = 1 << 15;

  Runtime runtime;
  Id queue = nullptr, device = nullptr, buffer_class = nullptr;
  void (*commit)(Id, Selector) = nullptr;
  Method<uint64_t> status;
  Method<double> start_time, end_time;
  Method<Id> error;
  Selector code = nullptr;
  Method<void, const Block*> add_handler;
  Block handler{};

  std::array<Slot, kSlots> slots;
  std::atomic<uint64_t> head{0}, tail{0};
  std::atomic<int64_t> missed{0};
};

std::atomic<Hook*> installed{nullptr};
std::atomic<bool> is_on{false};
std::atomic<uint64_t> present_label{0};

int64_t error_code(const Hook& hook, Id buffer) {
  const Runtime& runtime = hook.runtime;
  const Id error = hook.error(buffer);
  void* method = error && hook.code ? runtime.method(runtime.class_of(error), hook.code) : nullptr;
  if (!method) return -1;
  const int64_t code = reinterpret_cast<int64_t (*)(Id, Selector)>(runtime.implementation(method))(error, hook.code);
  return code > 0 ? code : -1;
}

// The stamps are seconds on the clock of now_ns(). Zero means that Metal has none.
void read_times(const Hook& hook, Id buffer, Buffer& times) {
  const double start = hook.start_time(buffer) * 1e9, end = hook.end_time(buffer) * 1e9;
  const auto earliest = static_cast<double>(times.commit_ns - kMillisecond);
  if (!(start >= earliest && end >= start && end <= static_cast<double>(now_ns() + kMillisecond))) return;
  times.start_ns = std::llround(start);
  times.end_ns = std::llround(end);
}

void on_completion(void* /*block*/, Id buffer) {
  Hook& hook = *installed.load();
  const uint64_t tail = hook.tail.load();
  for (uint64_t index = hook.head.load(); index-- > tail;) {
    Slot& slot = hook.slots[index % Hook::kSlots];
    if (slot.in_flight.load() != buffer) continue;
    read_times(hook, buffer, slot.buffer);
    if (hook.status(buffer) == kFailed) slot.buffer.error = error_code(hook, buffer);
    slot.in_flight = nullptr;
    slot.state = Slot::State::ended;
    return;
  }
}

void follow(Hook& hook, Id buffer) {
  // A handler that is added after the commit aborts the process.
  if (hook.runtime.class_of(buffer) != hook.buffer_class || hook.status(buffer) >= kCommitted) return;
  uint64_t index = hook.head.load();
  do {
    if (static_cast<int64_t>(index - hook.tail.load()) >= static_cast<int64_t>(Hook::kSlots)) {
      ++hook.missed;
      return;
    }
  } while (!hook.head.compare_exchange_weak(index, index + 1));
  Slot& slot = hook.slots[index % Hook::kSlots];
  slot.buffer = {.commit_ns = now_ns(), .label = present_label.load(std::memory_order_relaxed)};
  slot.state = Slot::State::committed;
  slot.in_flight = buffer;
  hook.add_handler(buffer, &hook.handler);
}

void on_commit(Id buffer, Selector selector) {
  Hook& hook = *installed.load();
  if (is_on.load()) follow(hook, buffer);
  hook.commit(buffer, selector);
}

// As in "v16@0:8": no result, and no argument but the receiver and the selector.
bool takes_and_gives_nothing(const char* encoding) {
  std::string types = encoding ? encoding : "";
  std::erase_if(types, [](char letter) { return letter >= '0' && letter <= '9'; });
  return types == "v@:";
}

class Pool {
 public:
  explicit Pool(const Runtime& runtime) : runtime_(runtime), pool_(runtime.push_pool()) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { runtime_.pop_pool(pool_); }

 private:
  const Runtime runtime_;
  void* pool_;
};

// Over ssh there is no default device, and in a sandbox there may be no list.
Id any_device() {
  if (const Id device = symbol_in<Id (*)()>(apple::kMetalPath, "MTLCreateSystemDefaultDevice")()) return device;
  const Id list = symbol_in<Id (*)()>(apple::kMetalPath, "MTLCopyAllDevices")();
  if (!list || symbol_in<long (*)(Id)>(apple::kCoreFoundationPath, "CFArrayGetCount")(list) < 1)
    throw Obstacle("Metal offers no device");
  return symbol_in<Id (*)(Id, long)>(apple::kCoreFoundationPath, "CFArrayGetValueAtIndex")(list, 0);
}

// The driver's class is taken from a buffer of our own queue, since its name depends on the chip.
void install() {
  constexpr int kIsGlobal = 1 << 28;
  static constexpr Block::Descriptor kDescriptor{0, sizeof(Block)};
  for (const char* layer : {"MTL_DEBUG_LAYER", "MTL_SHADER_VALIDATION", "MTL_CAPTURE_ENABLED"}) {
    const char* value = std::getenv(layer);
    if (value && std::string(value) != "0") throw Obstacle(std::string(layer) + " is set, and wraps Metal's buffers");
  }
  auto hook = std::make_unique<Hook>();
  const Runtime& runtime = hook->runtime;
  const Pool pool(runtime);
  hook->device = any_device();
  hook->queue = send<Id>(runtime, hook->device, "newCommandQueue");
  const Id buffer = send<Id>(runtime, hook->queue, "commandBuffer");
  hook->status = {runtime, buffer, "status"};
  hook->start_time = {runtime, buffer, "GPUStartTime"};
  hook->end_time = {runtime, buffer, "GPUEndTime"};
  hook->error = {runtime, buffer, "error"};
  hook->code = runtime.selector("code");
  hook->add_handler = {runtime, buffer, "addCompletedHandler:"};
  hook->handler = {symbol_in<void*>(apple::kSystemPath, "_NSConcreteGlobalBlock"), kIsGlobal, 0, on_completion,
                   &kDescriptor};
  hook->buffer_class = runtime.class_of(buffer);
  void* commit = runtime.method(hook->buffer_class, runtime.selector("commit"));
  if (!commit || !takes_and_gives_nothing(runtime.encoding(commit))) throw Obstacle("Metal's `commit` has changed");
  if (pthread_atfork(nullptr, nullptr, stop) != 0) throw Obstacle("there is too little memory");
  hook->commit = reinterpret_cast<void (*)(Id, Selector)>(runtime.implementation(commit));
  installed = hook.release();
  runtime.replace(commit, reinterpret_cast<void*>(on_commit));
}

void fill_memory(const Hook& hook) {
  struct Range {
    uint64_t location, length;
  };
  constexpr uint64_t kBytes = 1 << 22, kSharedStorage = 0;
  const Runtime& runtime = hook.runtime;
  const Pool pool(runtime);
  const Id memory = send<Id>(runtime, hook.device, "newBufferWithLength:options:", kBytes, kSharedStorage);
  if (!memory) throw Obstacle("Metal gives no memory");
  const Id buffer = send<Id>(runtime, hook.queue, "commandBuffer");
  const Id encoder = send<Id>(runtime, buffer, "blitCommandEncoder");
  send<void>(runtime, encoder, "fillBuffer:range:value:", memory, Range{0, kBytes}, uint8_t{1});
  send<void>(runtime, encoder, "endEncoding");
  send<void>(runtime, buffer, "commit");
  send<void>(runtime, buffer, "waitUntilCompleted");
}

}  // namespace

std::string watch() {
  try {
    if (!installed.load()) install();
  } catch (const Obstacle& obstacle) {
    return obstacle.what();
  }
  is_on = true;
  return "";
}

std::string prove() {
  if (std::string problem = watch(); !problem.empty()) return problem;
  try {
    fill_memory(*installed.load());
  } catch (const Obstacle& obstacle) {
    return obstacle.what();
  }
  std::vector<Buffer> ended = take_ended();
  for (const int64_t deadline = now_ns() + kSecond; ended.empty() && now_ns() < deadline; usleep(500))
    ended = take_ended();
  if (ended.size() != 1) return "a command buffer's end was not reported";
  if (ended[0].error != 0) return "a command buffer failed";
  return ended[0].end_ns > ended[0].start_ns ? "" : "Metal gave no true times for a command buffer";
}

void stop() { is_on = false; }

void set_label(uint64_t label) { present_label.store(label, std::memory_order_relaxed); }

std::vector<Buffer> take_ended() {
  std::vector<Buffer> ended;
  Hook* hook = installed.load();
  while (hook && hook->slots[hook->tail % Hook::kSlots].state.load() == Slot::State::ended) {
    Slot& slot = hook->slots[hook->tail % Hook::kSlots];
    ended.push_back(slot.buffer);
    slot.state = Slot::State::free;
    ++hook->tail;
  }
  return ended;
}

int64_t oldest_commit_ns() {
  const Hook* hook = installed.load();
  if (!hook) return 0;
  const Slot& slot = hook->slots[hook->tail % Hook::kSlots];
  return slot.state.load() != Slot::State::free ? slot.buffer.commit_ns : 0;
}

int64_t missed() { return installed.load() ? installed.load()->missed.load() : 0; }

}  // namespace torchpulse::trace::metal
