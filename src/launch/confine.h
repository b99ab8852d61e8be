// The child's half of a Sandbox. `torchpulse confine` restricts its own process and then becomes the command, so the
// protection holds from the command's first instruction, and for all that it starts.
#pragma once

#include "launch/protection.h"
#include "launch/sandbox_folder.h"

namespace torchpulse {

struct Confinement {
  ProtectionLevel level = ProtectionLevel::none;
  SandboxFolder folder;
  std::vector<fs::path> writable;  // canonical: the caches and the sandbox's folder
  std::vector<std::string> words;  // the command
};

// Returns only if that fails, with the exit status. The reason is then in the folder, and the command has not run.
int confine_and_run(ProtectionLevel level, const SandboxFolder& folder, const std::vector<std::string>& words);

// Each system has its own of these two.

// The strongest first.
std::vector<ProtectionLevel> kernel_levels();
// Throws Error.
void restrict_this_process(const Confinement& confinement);

// Throws Error with `what` and the text of errno, unless `succeeded`.
void require_call(bool succeeded, std::string_view what);

}  // namespace torchpulse
