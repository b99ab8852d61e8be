// Runs the user's script without letting it change their work.
#pragma once

#include "record/recorder.h"

namespace torchpulse {

// For one command. What it writes, renames or deletes changes a private copy that only the command sees, and
// experiment trackers are off. Its processes and that copy go when the Sandbox does, also if this process is killed.
// docs/tune.md says what is not covered.
class Sandbox {
 public:
  Sandbox();  // throws Error
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  // Adds the plug-in and the environment. The command gets its own process group, so Ctrl-C does not reach it, and
  // no input unless it has been given some.
  void apply(RecordOptions& options) const;

  // The command's folder for temporary files. Writes there are real, so a plug-in can leave results in it.
  fs::path scratch() const;

 private:
  TemporaryFolder folder_;
  Fd no_input_;
  Fd lifeline_;  // the janitor cleans up once this is closed
  std::optional<Child> janitor_;
};

}  // namespace torchpulse
