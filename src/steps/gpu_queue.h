#pragma once

#include "steps/step_part.h"

namespace torchpulse::steps {

// What the host's calls show of the GPU's queue: when it is empty, and how much of a wait is for other ranks.
class GpuQueue {
 public:
  // A span of this phase begins.
  void note_span(Phase phase);
  // The host has spent time on something that gives the GPU no work.
  void add_idle(int64_t ns, StepPart& part) const;
  // Gives a wait of `ns` to `part`, under `key`.
  void add_wait(const wire::Wait& wait, const SiteKey& key, int64_t ns, StepPart& part);
  // NCCL holds up the GPU, and the host meets that delay wherever it next waits.
  void note_stall(const wire::GpuStall& stall);

 private:
  int64_t charge_communication(uint32_t site, int64_t ns, StepPart& part);

  std::optional<SiteKey> emptied_by_;  // the wait since which the host has given the GPU no work
  int64_t stall_ns_ = 0;               // that no wait has been charged with
  bool waited_since_stall_ = false;
};

}  // namespace torchpulse::steps
