#include "apple/stand_in/metal.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace stand_in::metal {
namespace {

using torchpulse::now_ns;

bool has_fault(const char* name) {
  const char* faults = std::getenv("STAND_IN_METAL");
  return faults && std::strstr(faults, name);
}

struct Method {
  std::atomic<void*> function;
  const char* encoding = "";
};
using Class = std::map<std::string, Method>;

// Every object but the device, which is one of objects.h, begins with its class.
struct Instance {
  Class* type;
};

struct Block {
  void* type;
  int flags, reserved;
  void (*invoke)(const Block*, void* buffer);
};

struct CommandBuffer : Instance {
  std::atomic<uint64_t> status{0};
  int64_t start_ns = 0, end_ns = 0, report_ns = 0, error = 0;
  std::vector<const Block*> handlers;
};

struct Error : Instance {
  int64_t code;
};

constexpr uint64_t kCommitted = 2, kCompleted = 4, kFailed = 5;
constexpr int64_t kHeld = -1;  // as a time to report

// Never destroyed, since its thread never ends. A buffer's memory is used again, as Metal's is.
struct Driver {
  Class device, queue, buffer, encoder, error;
  Instance the_queue{&queue}, the_encoder{&encoder};
  std::map<int64_t, Error> errors;
  std::mutex lock;
  std::condition_variable wake;
  std::set<const void*> instances{&the_queue, &the_encoder};
  std::multimap<int64_t, CommandBuffer*> in_flight;
  std::vector<CommandBuffer*> unused;
  bool has_thread = false;
};
Driver& driver();

void report(CommandBuffer* buffer) {
  buffer->status = buffer->error != 0 ? kFailed : kCompleted;
  for (const Block* handler : buffer->handlers) handler->invoke(handler, buffer);
  const std::lock_guard guard(driver().lock);
  driver().unused.push_back(buffer);
}

void complete_buffers() {
  std::unique_lock guard(driver().lock);
  for (;;) {
    const int64_t due_ns =
        driver().in_flight.empty() ? now_ns() + 60 * torchpulse::kSecond : driver().in_flight.begin()->first;
    if (due_ns > now_ns()) {
      driver().wake.wait_for(guard, std::chrono::nanoseconds(due_ns - now_ns()));
      continue;
    }
    CommandBuffer* buffer = driver().in_flight.extract(driver().in_flight.begin()).mapped();
    guard.unlock();
    report(buffer);
    guard.lock();
  }
}

CommandBuffer* new_buffer(void* /*queue*/, const char* /*selector*/) {
  const std::lock_guard guard(driver().lock);
  if (driver().unused.empty())
    driver().instances.insert(driver().unused.emplace_back(new CommandBuffer{{&driver().buffer}}));
  CommandBuffer* buffer = driver().unused.back();
  driver().unused.pop_back();
  buffer->status = 0;
  buffer->start_ns = buffer->end_ns = buffer->report_ns = buffer->error = 0;
  buffer->handlers.clear();
  return buffer;
}

void commit(CommandBuffer* buffer, const char* /*selector*/) {
  if (buffer->status.exchange(kCommitted) >= kCommitted || (has_fault("crash") && !buffer->handlers.empty()))
    std::abort();
  if (buffer->report_ns == kHeld) return;
  if (buffer->report_ns == 0) {
    buffer->start_ns = now_ns();
    buffer->report_ns = buffer->end_ns = buffer->start_ns + 50'000;
  }
  const std::lock_guard guard(driver().lock);
  if (!std::exchange(driver().has_thread, true)) {
    // Signals are for the script's threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread(complete_buffers).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  const auto added = driver().in_flight.emplace(buffer->report_ns, buffer);
  if (added == driver().in_flight.begin()) driver().wake.notify_one();
}

void add_handler(CommandBuffer* buffer, const char* /*selector*/, const Block* handler) {
  if (buffer->status >= kCommitted || (handler->flags & 1 << 28) == 0) std::abort();
  buffer->handlers.push_back(handler);
}

template <int64_t CommandBuffer::*Stamp>
double stamp(CommandBuffer* buffer, const char* /*selector*/) {
  return buffer->status < kCompleted || has_fault("no-times") ? 0 : static_cast<double>(buffer->*Stamp) / 1e9;
}

Error* error_of(CommandBuffer* buffer, const char* /*selector*/) {
  if (buffer->error == 0) return nullptr;
  const std::lock_guard guard(driver().lock);
  Error* error = &driver().errors.try_emplace(buffer->error, Error{{&driver().error}, buffer->error}).first->second;
  driver().instances.insert(error);
  return error;
}

void wait_until_completed(CommandBuffer* buffer, const char* /*selector*/) {
  while (buffer->status < kCompleted) std::this_thread::yield();
}

template <typename Function>
void define(Class& type, const char* name, Function* function, const char* encoding = "") {
  type[name].function = reinterpret_cast<void*>(function);
  type[name].encoding = encoding;
}

Driver* new_driver() {
  auto* made = new Driver;
  const auto ignore = +[](void*, const char*) {};
  define(
      made->device, "newCommandQueue", +[](void*, const char*) { return &driver().the_queue; });
  define(
      made->device, "newBufferWithLength:options:", +[](void*, const char*) { return &driver().the_encoder; });
  define(made->queue, "commandBuffer", new_buffer);
  define(made->buffer, "commit", commit, has_fault("changed") ? "v24@0:8@16" : "v16@0:8");
  define(made->buffer, "addCompletedHandler:", add_handler);
  define(
      made->buffer, "status", +[](CommandBuffer* buffer, const char*) { return buffer->status.load(); });
  define(made->buffer, "GPUStartTime", stamp<&CommandBuffer::start_ns>);
  define(made->buffer, "GPUEndTime", stamp<&CommandBuffer::end_ns>);
  define(made->buffer, "error", error_of);
  define(made->buffer, "waitUntilCompleted", wait_until_completed);
  define(
      made->buffer, "blitCommandEncoder", +[](void*, const char*) { return &driver().the_encoder; });
  define(made->encoder, "fillBuffer:range:value:", ignore);
  define(made->encoder, "endEncoding", ignore);
  define(
      made->error, "code", +[](Error* error, const char*) { return error->code; });
  const auto unlock = [] { driver().lock.unlock(); };
  pthread_atfork([] { driver().lock.lock(); }, unlock, unlock);
  return made;
}

Driver& driver() {
  static Driver* const made = new_driver();
  return *made;
}

// The hook, once that is installed.
decltype(&commit) present_commit() {
  return reinterpret_cast<decltype(&commit)>(driver().buffer.at("commit").function.load());
}

}  // namespace

extern "C" {

void* _NSConcreteGlobalBlock[32];  // NOLINT(bugprone-reserved-identifier): it is Apple's name

Class* object_getClass(Instance* object) {
  const std::lock_guard guard(driver().lock);
  return driver().instances.contains(object) ? object->type : &driver().device;
}

Method* class_getInstanceMethod(Class* type, const char* selector) {
  const auto found = type->find(selector);
  return found == type->end() ? nullptr : &found->second;
}

void* method_getImplementation(Method* method) { return method->function; }
void* method_setImplementation(Method* method, void* function) { return method->function.exchange(function); }
const char* method_getTypeEncoding(Method* method) { return method->encoding; }

void stand_in_commit(int64_t start_ns, int64_t end_ns, int64_t report_ns, int64_t error) {
  CommandBuffer* buffer = new_buffer(nullptr, "");
  buffer->start_ns = start_ns;
  buffer->end_ns = end_ns;
  buffer->report_ns = report_ns;
  buffer->error = error;
  present_commit()(buffer, "commit");
}

void* stand_in_commit_held() {
  CommandBuffer* buffer = new_buffer(nullptr, "");
  buffer->report_ns = kHeld;
  present_commit()(buffer, "commit");
  return buffer;
}

void stand_in_report(void* held, int64_t start_ns, int64_t end_ns, int64_t error) {
  auto* buffer = static_cast<CommandBuffer*>(held);
  if (buffer->status != kCommitted) std::abort();
  buffer->start_ns = start_ns;
  buffer->end_ns = end_ns;
  buffer->error = error;
  report(buffer);
}

int stand_in_is_hooked() { return present_commit() != commit; }

void stand_in_commit_work(int64_t start_ns, int64_t end_ns) {
  static std::atomic<int> count = 0;
  const bool has_times = !has_fault("lose-times"), fails = ++count == 20 && has_fault("fail");
  if (!has_fault("bypass") || count % 10 == 0)
    stand_in_commit(has_times * start_ns, has_times * end_ns, end_ns, fails ? 2 : 0);
}

}  // extern "C"
}  // namespace stand_in::metal
