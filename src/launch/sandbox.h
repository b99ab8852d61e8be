// Runs the user's script without letting it change their work.
#pragma once

#include "base/process.h"
#include "launch/protection.h"
#include "launch/sandbox_folder.h"

namespace torchpulse {

// For one command. What it writes, renames or deletes changes a private copy or is refused, and experiment trackers
// are off. Its processes and that copy go when the Sandbox does, also if this process is killed.
class Sandbox {
 public:
  static constexpr const char* kPlugin = "torchpulse._sandbox";

  explicit Sandbox(Protection protection);  // throws Error
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  // A command that sets the protection up and then becomes the given one. It has its own process group, so Ctrl-C
  // does not reach it, and no input unless it has been given some. Throws Error if the program is missing.
  Command enclose(Command command) const;

  // Writes here are real, so a plug-in can leave its results.
  fs::path results() const { return folder_.results(); }

  // The rest is known once the command has ended.

  // Why the protection could not be set up. The command then did not start.
  std::optional<std::string> setup_failure() const;
  // Throws that as an Error.
  void require_started() const;
  // Why private mounts cannot take all ordinary writes of the working folder.
  std::optional<std::string> gap() const;
  // Whether any Python of the command loaded our plug-ins.
  bool attached() const;
  // If the protection is the likely cause of the failure that `output` ends with: how, and the remedy.
  std::optional<std::string> obstacle(std::string_view output) const;

 private:
  void create_caches();
  std::map<std::string, std::string> environment() const;

  Protection protection_;
  TemporaryFolder temporary_;
  SandboxFolder folder_;
  std::vector<fs::path> created_caches_;
  std::vector<Fd> cache_locks_;
  Fd no_input_;
  Fd lifeline_;  // the janitor cleans up once this is closed
  std::optional<Child> janitor_;
};

// For a command none of whose Pythons attached.
constexpr const char* kNotAttachedAdvice =
    "torchpulse loads itself through PYTHONPATH, so add to that variable and do not replace it, and do without "
    "python -I, python -E and env -i";

}  // namespace torchpulse
