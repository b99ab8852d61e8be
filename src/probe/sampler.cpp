#include "probe/sampler.h"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <memory>
#include <mutex>

#include "probe/state.h"

namespace torchpulse::probe {
namespace {

struct StackSampler {
  int64_t stall_ns = 0, first_step_ns = 0;
  pthread_t thread{};
  std::string listing;  // where Linux lists the thread
  std::mutex lock;
  std::condition_variable wake;
  bool stopping = false;
};

StackSampler* running_sampler = nullptr;

// Irregular, so that it cannot lock onto the loop's own period; sparser once a run is long enough for that to do.
// False if the thread must end.
bool pause_irregularly(StackSampler& sampler, uint64_t& random) {
  random = random * 6364136223846793005 + 1442695040888963407;
  const int64_t mean = now_ns() - sampler.first_step_ns < 10 * kSecond ? 50 * kMillisecond : 250 * kMillisecond;
  const std::chrono::nanoseconds pause(mean / 2 + static_cast<int64_t>(random >> 33) % mean);
  std::unique_lock guard(sampler.lock);
  return !sampler.wake.wait_for(guard, pause, [&sampler] { return sampler.stopping; });
}

// A collection here would free the script's tensors on the wrong thread.
void look_at_training_thread(int64_t stalled_ns) {
  if (state.mode != Mode::on || !state.now.thread) return;
  const bool collecting = PyGC_Disable();
  {
    PyFrameObject* frame = PyThreadState_GetFrame(state.now.thread);
    const Ref owner(reinterpret_cast<PyObject*>(frame));
    if (frame && stalled_ns > 0) {
      emit_text(wire::Stall{site_of(frame), stalled_ns}.pack(), stack_of(frame));
    } else if (frame && state.now.depth == 0 && !state.now.in_wait && state.muted == 0) {
      emit({.type = Type::sample, .site = site_of(frame)});
    }
  }
  if (collecting) PyGC_Enable();
}

std::string own_listing() {
  std::array<char, 64> path{};
  return readlink("/proc/thread-self", path.data(), path.size() - 1) > 0 ? "/proc/" + std::string(path.data()) : "";
}

void* run_sampler(void* argument) {
  constexpr int64_t kStepsToStall = 20;
  StackSampler& sampler = *static_cast<StackSampler*>(argument);
  sampler.listing = own_listing();
  int64_t reported_event_ns = 0, resumed_ns = 0;
  auto random = static_cast<uint64_t>(now_ns());
  for (int64_t paused_ns = now_ns(); pause_irregularly(sampler, random); paused_ns = now_ns()) {
    // If this thread overslept, the whole process was stopped, and that is no stall.
    if (now_ns() - paused_ns > kSecond) resumed_ns = now_ns();
    const int64_t last_event = state.last_event_ns;
    const int64_t silence = now_ns() - std::max(last_event, resumed_ns);
    const int64_t patience = std::max(sampler.stall_ns, kStepsToStall * state.typical_step_ns);
    const bool stalled = silence > patience && last_event != reported_event_ns;
    if (!stalled && !state.between_spans) continue;
    const PyGILState_STATE gil = PyGILState_Ensure();
    look_at_training_thread(stalled ? silence : 0);
    PyGILState_Release(gil);
    if (stalled) reported_event_ns = last_event;
  }
  return nullptr;
}

// Python counts the threads that Linux lists, and that lists one for a moment after it has been joined.
void await_unlisting(const std::string& listing) {
  const int64_t deadline = now_ns() + 20 * kMillisecond;
  while (!listing.empty() && access(listing.c_str(), F_OK) == 0 && now_ns() < deadline) usleep(20);
}

}  // namespace

void start_sampler() {
  state.now.sampler_paused = false;
  if (running_sampler || state.mode != Mode::on || state.now.stall_ns == 0) return;
  auto sampler = std::make_unique<StackSampler>();
  sampler->stall_ns = state.now.stall_ns;
  sampler->first_step_ns = state.now.first_step_ns;
  // A script that blocks a signal, to wait for it, must not be killed by it through a thread that it does not know.
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  if (pthread_create(&sampler->thread, nullptr, run_sampler, sampler.get()) == 0) running_sampler = sampler.release();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool stop_sampler() {
  const std::unique_ptr<StackSampler> sampler(std::exchange(running_sampler, nullptr));
  if (!sampler) return false;
  {
    const std::lock_guard guard(sampler->lock);
    sampler->stopping = true;
  }
  sampler->wake.notify_one();
  PyThreadState* self = PyEval_SaveThread();
  pthread_join(sampler->thread, nullptr);
  await_unlisting(sampler->listing);
  PyEval_RestoreThread(self);
  return true;
}

void forget_sampler() { running_sampler = nullptr; }

}  // namespace torchpulse::probe
