// The simulated GPU cannot be faster than the CPU that does its arithmetic. A Mac's is, so the script's own operators
// on the CPU are slowed down to match: each is followed by a sleep, in proportion to the CPU time that it took.
#pragma once

namespace simulated_mac {

void slow_down_cpu();

}  // namespace simulated_mac
