// Small programs that come first in a trial's PATH. They make ordinary shell wrappers work, and protect nothing that
// the kernel does not.
#pragma once

#include <map>

#include "launch/sandbox_folder.h"

namespace torchpulse {

// python, python3 and torchrun, which put our package back into a PYTHONPATH that a wrapper has replaced.
void write_python_stand_ins(const SandboxFolder& folder);

// rm, mv and the like, which work on the copy that Python writes to. They carry `environment` with them, so they do
// that whatever the wrapper has set or unset.
void write_file_command_stand_ins(const SandboxFolder& folder, std::map<std::string, std::string> environment);

}  // namespace torchpulse
