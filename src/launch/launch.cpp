#include "launch/launch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "launch/python.h"
#include "launch/sandbox.h"

namespace torchpulse {
namespace {

// As in _launch/startup.py.
constexpr int kNoTorchStatus = 93;

bool checks_for_torch(const Launch& launch) {
  const std::vector<std::string>& words = launch.command.words;
  return launch.needs_torch && words.size() > 1 && fs::path(words[0]).filename().string().starts_with("python") &&
         words[1].ends_with(".py");
}

}  // namespace

Command prepare(const Launch& launch) {
  Command command = launch.command;
  std::vector<std::string> plugins = launch.plugins;
  command.environment.merge(python_environment());
  if (checks_for_torch(launch)) command.environment["TORCHPULSE_NEEDS_TORCH"] = command.words[1];
  if (launch.sandbox) {
    // First, so that the other plug-ins see the files as the script will.
    plugins.insert(plugins.begin(), Sandbox::kPlugin);
    command = launch.sandbox->enclose(std::move(command));
  }
  command.environment["TORCHPULSE_PLUGINS"] = fmt::format("{}", fmt::join(plugins, ","));
  return command;
}

std::optional<std::string> explain_missing_torch(const Launch& launch, const Exit& exit) {
  if (exit.code != kNoTorchStatus || !checks_for_torch(launch)) return std::nullopt;
  return fmt::format("{0} has no PyTorch; activate the environment that has it, or run: {0} -m pip install torch",
                     launch.command.words[0]);
}

}  // namespace torchpulse
