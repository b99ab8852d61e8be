// Reports the command buffers that trace/metal_hook.h sees: summed for each step, and shared out in a close look.
#pragma once

#include <string>

#include "wire/event.h"

namespace torchpulse::probe::buffers {

// What stands in the way, or nothing.
std::string watch();
// The buffers from now on belong to this call, and to the present step.
void label(wire::Call call);
// Those of the present look, up to end_window(), are a window. It is reported once they have ended.
void begin_window();
void end_window(int64_t steps);

struct Collected {
  bool awaits_window = false, is_in_flight = false;
  int64_t buffers = 0, untimed = 0;  // since the start
};
// Reports what has ended. `is_last` also stops the watching.
Collected collect(bool is_last);

}  // namespace torchpulse::probe::buffers
