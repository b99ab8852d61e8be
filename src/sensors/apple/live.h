// apple.h's calls for any program that takes the verb sensor-process.
#pragma once

#include "sensors/apple/sensor_child.h"
#include "sensors/machine.h"

namespace torchpulse::apple {

// Each read waits at most `wait_ns` for the child processes.
std::unique_ptr<Source> open_live(ChildOptions options, int64_t wait_ns);
std::string snapshot_live(ChildOptions options, int samples, int64_t interval_ns);

}  // namespace torchpulse::apple
