#include "probe/sampler.h"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <ctime>
#include <memory>
#include <mutex>

#include "probe/operator_trace.h"
#include "probe/prompt_handover.h"
#include "probe/stack_reading.h"
#include "probe/state.h"
#include "probe/thread_watch.h"

namespace torchpulse::probe {
namespace {

using Activity = wire::Sample::Activity;

constexpr int64_t kHandoverLead = 8 * kMillisecond;  // longer than Python's usual interval

struct StackSampler {
  int64_t stall_ns = 0;
  uint64_t random = 0;
  int prompt_samples = 0;  // that are yet to be taken with it
  int queued_samples = 0;
  pthread_t thread{};
  std::string listing;  // where Linux lists the thread
  std::mutex lock;
  std::condition_variable wake;
  bool stopping = false, is_hurried = false;
};

StackSampler* running_sampler = nullptr;
PromptHandover handover;  // a forked child has no sampler, but must still end it

// A hundredth of the loop's age, so that a short run has enough samples and a long one pays next to nothing.
int64_t mean_pause(bool in_look = false) {
  return std::clamp((now_ns() - state.loop_began_ns) / 100, 4 * kMillisecond, (in_look ? 8 : 200) * kMillisecond);
}

// Irregular, so that it cannot lock onto the loop's own period.
int64_t irregular(StackSampler& sampler, int64_t mean) {
  sampler.random = sampler.random * 6364136223846793005 + 1442695040888963407;
  return mean / 2 + static_cast<int64_t>(sampler.random >> 33) % mean;
}

enum class Waking : uint8_t { due, hurried, stopped };

Waking pause_until(StackSampler& sampler, int64_t time_ns) {
  const std::chrono::nanoseconds pause(time_ns - now_ns());
  std::unique_lock guard(sampler.lock);
  sampler.wake.wait_for(guard, pause, [&sampler] { return sampler.stopping || sampler.is_hurried; });
  return sampler.stopping ? Waking::stopped : std::exchange(sampler.is_hurried, false) ? Waking::hurried : Waking::due;
}

int64_t own_cpu_ns() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// Holds the GIL. Whether it had to wait for that tells what the training thread was doing: PyTorch's operators let go
// of the GIL, and so does whatever blocks.
class Visit {
 public:
  Visit() {
    constexpr int64_t kShortestWait = 8 * kMicrosecond;
    const bool sleeps = thread_sleeps(state.thread_number);
    const int64_t cpu_ns = own_cpu_ns(), asked_ns = now_ns();
    gil_ = PyGILState_Ensure();
    waited_ns = now_ns() - asked_ns;
    const bool was_held = waited_ns - (own_cpu_ns() - cpu_ns) >= kShortestWait;
    if (sleeps) activity = was_held ? Activity::queued : Activity::blocked;
    if (!sleeps) activity = was_held ? Activity::python : Activity::native;
    // A collection here would free the script's tensors on the wrong thread.
    collecting_ = PyGC_Disable();
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (collecting_) PyGC_Enable();
    PyGILState_Release(gil_);
  }

  Activity activity{};
  int64_t waited_ns = 0;

 private:
  PyGILState_STATE gil_{};
  bool collecting_ = false;
};

// A call that keeps the GIL for long gets one sample, at its end, which stands for all that were missed.
void look_at_training_thread(const Visit& visit, int64_t pause_ns, int64_t stalled_ns) {
  if (state.mode != Mode::on || !state.now.thread) return;
  PyFrameObject* frame = PyThreadState_GetFrame(state.now.thread);
  const Ref owner(reinterpret_cast<PyObject*>(frame));
  if (!frame) return;
  if (stalled_ns > 0) emit_text(wire::Stall{site_of(frame), stalled_ns}.pack(), stack_of(frame));
  if (state.now.in_wait || state.muted > 0) return;
  std::optional<wire::Sample> sample = read_stack(frame);
  if (!sample) return;
  if (state.now.is_traced) operators::note_sample(sample->site);
  sample->activity = visit.activity;
  sample->weight_ns = pause_ns + visit.waited_ns;
  emit(sample->pack());
}

// Only a script with long stretches of Python needs it. Threads of its own that compete for the GIL would feel it.
bool wants_prompt_handover(StackSampler& sampler, const Visit& visit) {
  constexpr int64_t kLongStretch = 400 * kMicrosecond;
  constexpr int kSamplesAfterStretch = 64, kMostQueued = 3;
  const bool was_stretch = visit.waited_ns > kLongStretch;
  sampler.queued_samples += was_stretch && visit.activity == Activity::queued;
  sampler.prompt_samples = std::max(sampler.prompt_samples - 1, 0);
  if (was_stretch && visit.activity == Activity::python) sampler.prompt_samples = kSamplesAfterStretch;
  return sampler.prompt_samples > 0 && sampler.queued_samples < kMostQueued;
}

std::string own_listing() {
  std::array<char, 64> path{};
  return readlink("/proc/thread-self", path.data(), path.size() - 1) > 0 ? "/proc/" + std::string(path.data()) : "";
}

void* run_sampler(void* argument) {
  constexpr int64_t kStepsToStall = 20;
  StackSampler& sampler = *static_cast<StackSampler*>(argument);
  sampler.listing = own_listing();
  sharpen_own_timers();
  int64_t reported_event_ns = 0, resumed_ns = 0;
  sampler.random = static_cast<uint64_t>(now_ns());
  int64_t mean_ns = mean_pause(), due_ns = now_ns() + irregular(sampler, mean_ns);
  bool prepares = false;
  while (true) {
    const int64_t wake_ns = prepares ? due_ns - kHandoverLead : due_ns;
    const Waking waking = pause_until(sampler, wake_ns);
    if (waking == Waking::stopped) break;
    if (waking == Waking::hurried) {
      mean_ns = mean_pause(true);
      due_ns = now_ns() + irregular(sampler, mean_ns);
      prepares = false;
      continue;
    }
    // If this thread overslept, the whole process was stopped, and that is no stall.
    if (now_ns() - wake_ns > kSecond) resumed_ns = now_ns();
    const int64_t last_event = state.last_event_ns;
    const int64_t silence = now_ns() - std::max(last_event, resumed_ns);
    const int64_t patience = std::max(sampler.stall_ns, kStepsToStall * state.typical_step_ns);
    const bool stalled = silence > patience && last_event != reported_event_ns;
    const Visit visit;
    const bool was_early = std::exchange(prepares, false);
    const bool is_prompt = wants_prompt_handover(sampler, visit);
    if (was_early) {
      // This visit came when the training thread chose to let go of the GIL, which is no fair moment for a sample.
      due_ns = std::max(due_ns, now_ns() + irregular(sampler, kHandoverLead));
      handover.begin();
      continue;
    }
    look_at_training_thread(visit, mean_ns, stalled ? silence : 0);
    if (stalled) reported_event_ns = last_event;
    mean_ns = mean_pause(state.now.is_traced && state.now.device_seen);
    const int64_t pause_ns = irregular(sampler, mean_ns);
    due_ns = now_ns() + pause_ns;
    prepares = is_prompt && pause_ns > kHandoverLead;
    if (is_prompt && !prepares) {
      handover.begin();
    } else {
      handover.end();
    }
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
  if (!sampler) {
    handover.end();
    return false;
  }
  {
    const std::lock_guard guard(sampler->lock);
    sampler->stopping = true;
  }
  sampler->wake.notify_one();
  PyThreadState* self = PyEval_SaveThread();
  pthread_join(sampler->thread, nullptr);
  await_unlisting(sampler->listing);
  PyEval_RestoreThread(self);
  handover.end();
  return true;
}

void hurry_sampler() {
  if (!running_sampler) return;
  {
    const std::lock_guard guard(running_sampler->lock);
    running_sampler->is_hurried = true;
  }
  running_sampler->wake.notify_one();
}

void forget_sampler() { running_sampler = nullptr; }

}  // namespace torchpulse::probe
