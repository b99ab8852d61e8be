#include "launch/confine.h"
#include "launch/landlock.h"
#include "launch/mounts.h"

namespace torchpulse {

std::vector<ProtectionLevel> kernel_levels() { return {ProtectionLevel::mounts, ProtectionLevel::landlock}; }

void restrict_this_process(const Confinement& confinement) {
  if (confinement.level == ProtectionLevel::mounts) {
    enter_private_mounts(confinement);
  } else {
    allow_writes_only_in(confinement.writable);
  }
}

}  // namespace torchpulse
