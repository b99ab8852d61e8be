#pragma once

#include "launch/confine.h"

namespace torchpulse {

// Moves this process into a mount namespace of its own, whose root shows the same files under the same paths. Each
// folder there is an overlay, whose changes go to the sandbox's folder, or else is read-only. Only the writable
// folders, /dev, /proc and /sys are the real ones. Nothing is mounted outside that namespace. Throws Error.
void enter_private_mounts(const Confinement& confinement);

}  // namespace torchpulse
