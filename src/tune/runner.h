#pragma once

#include "launch/protection.h"
#include "tune/measurement.h"

namespace torchpulse::tune {

// Runs `command` once in a Sandbox, with the recipe, and keeps what it printed in `log`. `go_on` is asked about twice
// a second, and false interrupts the process. Throws Error if it cannot start.
Measurement run_script(const std::vector<std::string>& command, const Protection& protection, const Recipe& recipe,
                       const Plan& plan, const fs::path& log, const std::function<bool(const Progress&)>& go_on);

}  // namespace torchpulse::tune
