#include "record/recorder.h"

#include "base/error.h"
#include "launch/signal_relay.h"
#include "record/run_info.h"
#include "record/session.h"

namespace torchpulse {
namespace {

Launch probed_launch(const RecordOptions& options) {
  Launch launch{
      .command = options.command, .plugins = options.plugins, .sandbox = options.sandbox, .needs_torch = true};
  launch.command.environment["TORCHPULSE_RUN_FOLDER"] = fs::absolute(options.folder);
  launch.command.environment["TORCHPULSE_GPU_TIMING"] = options.gpu_timing;
  return launch;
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
  const Launch launch = probed_launch(options);
  Command command = prepare(launch);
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
  const auto missing_torch = explain_missing_torch(launch, exit);
  if (missing_torch && !session.has_probe()) {
    session.discard();
    throw Error(*missing_torch);
  }
  return exit;
}

}  // namespace torchpulse
