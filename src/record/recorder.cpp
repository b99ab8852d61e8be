#include "record/recorder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/error.h"
#include "launch/python.h"
#include "launch/signal_relay.h"
#include "record/run_info.h"
#include "record/session.h"

namespace torchpulse {
namespace {

// As in _launch/startup.py.
constexpr int kNoTorchStatus = 93;

bool is_python_with_script(const std::vector<std::string>& words) {
  return words.size() > 1 && fs::path(words[0]).filename().string().starts_with("python") && words[1].ends_with(".py");
}

Command probed_command(const RecordOptions& options) {
  Command command = options.command;
  auto& environment = command.environment;
  environment.merge(python_environment());
  environment["TORCHPULSE_RUN_FOLDER"] = fs::absolute(options.folder);
  environment["TORCHPULSE_GPU_TIMING"] = options.gpu_timing;
  environment["TORCHPULSE_PLUGINS"] = fmt::format("{}", fmt::join(options.plugins, ","));
  if (is_python_with_script(command.words)) environment["TORCHPULSE_NEEDS_TORCH"] = command.words[1];
  return command;
}

bool wants_to_go_on(const RecordOptions& options, Session& session) {
  try {
    return !options.on_progress || options.on_progress(session.progress());
  } catch (const std::exception&) {
    return true;  // a display's failure is not the command's
  }
}

}  // namespace

Exit record(const RecordOptions& options) {
  Command command = probed_command(options);
  const ChildWatch watch;
  std::optional<SignalRelay> relay;
  if (options.relay_signals) relay.emplace();

  RunInfo info = describe_run(options.name, options.command.words);
  info.gpu_timing = options.gpu_timing;
  info.settings = options.settings;
  Session session(options.folder, std::move(info));
  command.environment[wire::kSocketVariable] = session.address();
  std::optional<Child> child;
  if (relay) relay->command_is_starting();
  try {
    child.emplace(command);
  } catch (const Error&) {
    session.discard();
    throw;
  }

  while (!child->poll()) {
    if (session.work(watch.fd()) && !wants_to_go_on(options, session)) child->signal(SIGKILL);
    watch.clear();
    if (!relay) continue;
    relay->pass_on(*child);
    if (relay->has_suspended(*child)) session.suspend([&relay] { relay->suspend(); });
  }
  const Exit exit = child->wait();
  session.notice_survivors();
  session.finish(exit);
  if (exit.code == kNoTorchStatus && !session.has_probe() && is_python_with_script(command.words)) {
    session.discard();
    throw Error(fmt::format("{} has no PyTorch; activate the environment that has it, or run: {} -m pip install torch",
                            command.words[0], command.words[0]));
  }
  return exit;
}

}  // namespace torchpulse
