#include "steps/gpu_queue.h"

#include <algorithm>

#include "base/clock.h"

namespace torchpulse::steps {

void GpuQueue::note_span(Phase phase) {
  if (!emptied_by_) return;
  const bool gives_work = phase == Phase::forward || phase == Phase::backward || phase == Phase::optimizer;
  // The queue stays empty through data and checkpoints, but the idle time is then theirs.
  emptied_by_ = gives_work ? std::nullopt : std::optional(SiteKey{.phase = phase});
}

void GpuQueue::add_idle(int64_t ns, StepPart& part) const {
  if (!emptied_by_ || ns == 0) return;
  if (emptied_by_->phase == Phase::sync) part.step.sync_idle_ns += ns;
  if (emptied_by_->phase == Phase::transfer) part.step.transfer_idle_ns += ns;
  if (emptied_by_->site != 0) part.cost(*emptied_by_).idle_ns += ns;
}

void GpuQueue::add_wait(const wire::Wait& wait, const SiteKey& key, int64_t ns, StepPart& part) {
  // A longer wait was for work that plain tensor operations had given the GPU in between.
  constexpr int64_t kLongestEmptyWait = kMillisecond;
  const bool blocks = !wait.non_blocking;
  const bool can_be_stall = blocks && (key.phase == Phase::sync || key.phase == Phase::transfer);
  if (can_be_stall) ns -= charge_communication(wait.site, ns, part);
  part.step.phase_ns[key.phase] += ns;
  if (blocks && key.phase != Phase::evaluation) ++part.step.waits;
  SiteCost& cost = part.cost(key);
  ++cost.calls;
  cost.time_ns += ns;
  cost.bytes += wait.bytes;
  if (!blocks) return;
  const bool was_empty = emptied_by_ && (wait.upload || ns <= kLongestEmptyWait);
  emptied_by_ = key;
  if (was_empty) add_idle(ns, part);
}

// Stalls are reported a step late. What the waits since the last report did not use up never held the host.
void GpuQueue::note_stall(const wire::GpuStall& stall) {
  constexpr int64_t kLongest = 3600 * kSecond;
  if (waited_since_stall_) stall_ns_ = 0;
  waited_since_stall_ = false;
  stall_ns_ = std::min(stall_ns_ + std::clamp<int64_t>(stall.duration_ns, 0, kLongest), kLongest);
}

// Returns the part of the wait's `ns` that it has given to communication.
int64_t GpuQueue::charge_communication(uint32_t site, int64_t ns, StepPart& part) {
  const int64_t charged = std::min(ns, stall_ns_);
  if (charged == 0) return 0;
  waited_since_stall_ = true;
  stall_ns_ -= charged;
  part.step.phase_ns[Phase::communication] += charged;
  SiteCost& cost = part.cost({site, wire::Call::collective, Phase::communication});
  ++cost.calls;
  cost.time_ns += charged;
  return charged;
}

}  // namespace torchpulse::steps
