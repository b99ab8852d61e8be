#pragma once

#include "store/run.h"

namespace torchpulse {

// A new run of `command` on this machine, with nothing that may be a secret.
RunInfo describe_run(const std::string& name, const std::vector<std::string>& command);

// What a command is called in a folder's name: its script or module, or else its program.
std::string run_name(const std::vector<std::string>& command);

}  // namespace torchpulse
