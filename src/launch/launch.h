// Starts the user's command with our package, its plug-ins and, for a trial, the protection of the user's files.
#pragma once

#include "base/process.h"

namespace torchpulse {

class Sandbox;

struct Launch {
  Command command;  // from user_command()
  // Modules, such as "torchpulse._trial.plugin", whose attach(torch) runs in every Python process of the command as
  // soon as that has imported torch. Their start(), if they have one, runs before the script's first line.
  std::vector<std::string> plugins;
  const Sandbox* sandbox = nullptr;
  // If the command is `python SCRIPT.py` and that Python has no PyTorch, it ends at once; see explain_missing_torch().
  bool needs_torch = false;
};

// What to give to Child. Throws Error if the command cannot start.
Command prepare(const Launch& launch);

// The message for the user, if this exit is the one that `needs_torch` causes.
std::optional<std::string> explain_missing_torch(const Launch& launch, const Exit& exit);

}  // namespace torchpulse
