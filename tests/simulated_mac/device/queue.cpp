#include "device/queue.h"

#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "apple/stand_in/metal.h"
#include "base/apple_paths.h"
#include "base/clock.h"

namespace simulated_mac {
namespace {

using torchpulse::now_ns;
using Lock = std::unique_lock<std::mutex>;

constexpr size_t kMostBuffers = 64;          // Metal blocks whoever asks for another
constexpr size_t kManyBuffers = 32;          // PyTorch stops committing by the count of kernels
constexpr int64_t kOwnNsPerKernel = 50'000;  // generous for what the simulator adds to a kernel's arithmetic

std::atomic<bool> started = false, forked = false;

// Each command buffer also goes through the stand-in for Metal, where torchpulse's hook can see it.
decltype(&stand_in_commit_work) find_metal() {
  const char* root = std::getenv(torchpulse::apple::kRootVariable);
  void* library = dlopen((std::string(root ? root : "") + torchpulse::apple::kMetalPath).c_str(), RTLD_NOW);
  void* function = library ? dlsym(library, "stand_in_commit_work") : nullptr;
  TORCH_CHECK(function, "simulated-mac: the stand-in for Metal cannot be loaded");
  return reinterpret_cast<decltype(&stand_in_commit_work)>(function);
}

class Queue {
 public:
  Queue() {
    // Signals are for the script's threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread thread([this] { compute(); });
    pthread_getcpuclockid(thread.native_handle(), &arithmetic_clock_);
    thread.detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    started = true;
  }

  void encode(int64_t cost_ns, Arithmetic arithmetic) {
    Lock lock(mutex_);
    ++account().kernels;
    arithmetic_.push_back(std::move(arithmetic));
    open_cost_ns_ += cost_ns;
    if (++open_kernels_ >= commit_every_ && commit_every_ > 0 && earlier(kManyBuffers - 1).end_ns <= now_ns())
      commit(lock);
  }

  CommandBuffer commit() {
    Lock lock(mutex_);
    commit(lock);
    return earlier(0);
  }

  bool has_ended(CommandBuffer buffer) {
    const Lock lock(mutex_);
    return computed_buffers_ >= buffer.number && now_ns() >= buffer.end_ns;
  }

  void wait_for(CommandBuffer buffer) {
    Lock lock(mutex_);
    wait_for(buffer, lock);
  }

  void throw_deferred() {
    const Lock lock(mutex_);
    if (deferred_) std::rethrow_exception(std::exchange(deferred_, nullptr));
  }

  void compute_now(const Arithmetic& arithmetic) {
    std::exception_ptr error;
    bool done = false;
    Lock lock(mutex_);
    arithmetic_.emplace_back([&] {
      error = attempt(arithmetic);
      const Lock inner(mutex_);
      done = true;
      computed_.notify_all();
    });
    work_.notify_one();
    computed_.wait(lock, [&] { return done; });
    if (error) std::rethrow_exception(error);
  }

  void halt() {
    const int64_t used_ns = torchpulse::read_clock_ns(arithmetic_clock_);
    halted_ = true;
    const std::lock_guard between_kernels(computing_);
    const int64_t allowed_ns = 2 * account().committed_work_ns + kOwnNsPerKernel * account().kernels;
    if (used_ns > allowed_ns + torchpulse::kSecond) {
      std::fputs(
          "simulated-mac: this CPU could not keep up with the GPU's clock, so the GPU seemed idle while the "
          "script waited for it. Lower --gflops and --bandwidth.\n",
          stderr);
    }
  }

 private:
  static std::exception_ptr attempt(const Arithmetic& arithmetic) {
    try {
      arithmetic();
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  // Counted back from the last one.
  CommandBuffer earlier(size_t places) const { return places < recent_.size() ? recent_[places] : CommandBuffer{}; }

  void wait_for(CommandBuffer buffer, Lock& lock) {
    computed_.wait(lock, [&] { return computed_buffers_ >= buffer.number; });
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::nanoseconds(buffer.end_ns - now_ns()));
    lock.lock();
  }

  // The one place where a command buffer gets its times.
  void commit(Lock& lock) {
    if (open_kernels_ == 0) return;
    const int64_t now = now_ns(), cost = std::exchange(open_cost_ns_, 0);
    std::atomic<int64_t>& gpu_free = stand_in::ledger()->gpu_free_ns;
    int64_t free = gpu_free, start = 0;
    do {
      start = std::max(free, now + latency_ns_);
    } while (!gpu_free.compare_exchange_weak(free, start + cost));
    account().add_buffer(start, start + cost);
    commit_to_metal_(start, start + cost);
    dprintf(log_, "%d %ld %ld %ld %ld\n", getpid(), now, start, start + cost, std::exchange(open_kernels_, 0));

    recent_.push_front({earlier(0).number + 1, start + cost});
    if (recent_.size() > kMostBuffers) recent_.pop_back();
    arithmetic_.emplace_back([this] {
      const Lock inner(mutex_);
      ++computed_buffers_;
      computed_.notify_all();
    });
    work_.notify_one();
    wait_for(earlier(kMostBuffers - 1), lock);
  }

  void compute() {
    const c10::InferenceMode no_autograd;
    const at::DisableRecordFunctionGuard unrecorded;
    // A thread that wakes must not take the core from the one that woke it: a commit returns at once.
    const sched_param priority{};
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
    for (;;) {
      Lock lock(mutex_);
      work_.wait(lock, [&] { return !arithmetic_.empty(); });
      Arithmetic next = std::move(arithmetic_.front());
      arithmetic_.pop_front();
      lock.unlock();
      const std::lock_guard computing(computing_);
      if (halted_) return;
      const std::exception_ptr error = attempt(std::exchange(next, nullptr));
      lock.lock();
      if (!deferred_) deferred_ = error;
    }
  }

  const int64_t commit_every_ = static_cast<int64_t>(stand_in::mac_setting("COMMIT_EVERY"));
  const int64_t latency_ns_ = static_cast<int64_t>(stand_in::mac_setting("LATENCY_US") * 1000);
  const int log_ = open(stand_in::state_file("buffers").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  decltype(&stand_in_commit_work) commit_to_metal_ = find_metal();
  std::mutex mutex_, computing_;
  std::condition_variable work_, computed_;
  std::deque<Arithmetic> arithmetic_;
  int64_t open_kernels_ = 0, open_cost_ns_ = 0, computed_buffers_ = 0;
  std::deque<CommandBuffer> recent_;
  std::exception_ptr deferred_;
  clockid_t arithmetic_clock_{};
  std::atomic<bool> halted_ = false;
};

// Never destroyed, since its threads never end.
Queue& queue() {
  TORCH_CHECK(!forked, "Cannot use MPS in a forked subprocess of a process that has used it. Use 'spawn'.");
  account();
  static Queue& the_queue = *new Queue;
  return the_queue;
}

}  // namespace

stand_in::Account& account() {
  static stand_in::Account& own = []() -> stand_in::Account& {
    stand_in::Ledger* ledger = stand_in::ledger();
    TORCH_CHECK(ledger, "simulated-mac: the ledger in $SIMULATED_MAC_STATE cannot be opened for writing");
    const auto index = static_cast<size_t>(ledger->opened++);
    TORCH_CHECK(index < std::size(ledger->accounts), "simulated-mac: too many processes; use a new --state folder");
    ledger->accounts[index].pid = getpid();
    return ledger->accounts[index];
  }();
  return own;
}

void encode(int64_t cost_ns, Arithmetic arithmetic) { queue().encode(cost_ns, std::move(arithmetic)); }

CommandBuffer commit() { return queue().commit(); }

bool has_ended(CommandBuffer buffer) { return queue().has_ended(buffer); }

void wait_for(CommandBuffer buffer) { queue().wait_for(buffer); }

void synchronize() {
  const int64_t commits = account().commits;
  const auto buffer = commit();
  ++account().waits;
  account().stalls += account().commits != commits || !has_ended(buffer);
  wait_for(buffer);
  queue().throw_deferred();
}

void compute_now(const Arithmetic& arithmetic) { queue().compute_now(arithmetic); }

void halt() {
  if (started && !forked) queue().halt();
}

bool is_in_bad_fork() { return forked; }

bool has_started() { return started; }

}  // namespace simulated_mac
