#include "launch/sandbox.h"

#include <fmt/format.h>

#include <array>

#include "base/text.h"
#include "launch/python.h"

namespace torchpulse {
namespace {

// A process of its own, so that it outlives us. The command's Python processes list their groups in $1/groups.
constexpr const char* kJanitorScript = R"(
read -r nothing
for group in $(sort -u "$1/groups"); do
  [ "$group" -gt 1 ] && [ "$group" != "$2" ] && kill -s KILL -- "-$group"
done
rm -rf "$1" || { sleep 1; chmod -R u+rwx "$1"; rm -rf "$1"; }
)";

// Scripts call these through the shell to prepare folders. Stand-ins, first in PATH, work on the private copy.
constexpr std::array<const char*, 7> kFileCommands = {"cp", "ln", "mkdir", "mv", "rm", "rmdir", "touch"};

// DataLoader workers make sockets below the scratch folder, and hang if the path exceeds the 103 bytes that a Mac
// allows.
constexpr size_t kLongestFolder = 103 - std::string_view("/t/pymp-12345678/listener-12345678").size();

std::map<std::string, std::string> trackers_switched_off(const fs::path& scratch) {
  return {{"WANDB_MODE", "disabled"},
          {"SWANLAB_MODE", "disabled"},
          {"NEPTUNE_MODE", "debug"},
          {"CLEARML_OFFLINE_MODE", "1"},
          {"COMET_AUTO_LOG_DISABLE", "1"},
          {"COMET_START_ONLINE", "0"},
          {"COMET_OFFLINE_DIRECTORY", (scratch / "comet").string()},
          {"TRACKIO_DIR", (scratch / "trackio").string()},
          {"MLFLOW_TRACKING_URI", "sqlite:///" + (scratch / "mlflow.db").string()}};
}

void write_file_commands(const fs::path& folder) {
  fs::create_directory(folder);
  for (const char* name : kFileCommands) {
    write_file(folder / name,
               fmt::format("#!/bin/sh\nexec {} \"$@\"\n",
                           shell_join(python_module("torchpulse._sandbox.file_commands", {name}).words)));
    fs::permissions(folder / name, fs::perms::owner_all);
  }
}

}  // namespace

Sandbox::Sandbox() : folder_(kLongestFolder), no_input_(open("/dev/null", O_RDWR)) {
  fs::create_directory(scratch());
  write_file_commands(folder_.path() / "bin");
  Pipe lifeline;
  janitor_.emplace(
      Command{.words = {"/bin/sh", "-c", kJanitorScript, "sh", folder_.path().string(), std::to_string(getpgrp())},
              .environment = {{"PATH", "/usr/bin:/bin:" + environment_variable("PATH").value_or("")}},
              .in = lifeline.read.get(),
              .out = no_input_.get(),
              .err = no_input_.get(),
              .own_group = true});
  lifeline_ = std::move(lifeline.write);
}

Sandbox::~Sandbox() {
  lifeline_.close();
  janitor_->wait();
}

fs::path Sandbox::scratch() const { return folder_.path() / "t"; }

void Sandbox::apply(RecordOptions& options) const {
  options.plugins.insert(options.plugins.begin(), "torchpulse._sandbox");
  Command& command = options.command;
  command.own_group = true;
  if (command.in < 0) command.in = no_input_.get();
  for (const auto& [name, value] : trackers_switched_off(scratch())) command.environment[name] = value;
  command.environment["TORCHPULSE_SANDBOX"] = folder_.path().string();
  command.environment["TORCHPULSE_SANDBOX_SCRATCH"] = scratch().string();
  command.environment["PATH"] =
      (folder_.path() / "bin").string() + ':' + environment_variable("PATH").value_or("/usr/bin:/bin");
}

}  // namespace torchpulse
