// A thread that looks at the training thread's stack now and then, to find the lines that the host's time goes to
// and the place of a stall. It runs no Python code and touches no tensor. It is the system's own thread,
// since a script can replace Python's, as gevent does. Each function needs the GIL.
#pragma once

namespace torchpulse::probe {

// Does nothing if it runs, or if the recording wants none.
void start_sampler();
// Lets go of the GIL until the thread has ended. False if there was none.
bool stop_sampler();
// A close look at a GPU has begun. While it lasts, samples come often enough to show what the host does in each gap.
void hurry_sampler();
// In a forked child, which has no such thread.
void forget_sampler();

}  // namespace torchpulse::probe
