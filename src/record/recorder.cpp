#include "record/recorder.h"

#include "base/error.h"
#include "launch/signal_relay.h"
#include "record/run_info.h"
#include "record/run_recorder.h"

namespace torchpulse {
namespace {

Launch probed_launch(const RecordOptions& options) {
  Launch launch{
      .command = options.command, .plugins = options.plugins, .sandbox = options.sandbox, .needs_torch = true};
  launch.command.environment["TORCHPULSE_RUN_FOLDER"] = fs::absolute(options.folder);
  launch.command.environment["TORCHPULSE_GPU_TIMING"] = options.gpu_timing;
  return launch;
}

bool wants_to_go_on(const RecordOptions& options, RunRecorder& recorder) {
  try {
    return !options.on_progress || options.on_progress(recorder.progress());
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
  RunRecorder recorder(options.folder, std::move(info));
  command.environment[wire::kSocketVariable] = recorder.address();
  std::optional<Child> child;
  if (relay) relay->command_is_starting();
  try {
    if (options.keep_events) recorder.keep_events();
    child.emplace(command);
  } catch (const Error&) {
    recorder.discard();
    throw;
  }

  while (!child->poll()) {
    if (options.is_awaited && options.is_awaited()) recorder.write_everything_next();
    if (recorder.work(watch.fd()) && !wants_to_go_on(options, recorder)) child->signal(SIGKILL);
    watch.clear();
    if (!relay) continue;
    relay->pass_on(*child);
    if (relay->has_suspended(*child)) recorder.suspend([&relay] { relay->suspend(); });
  }
  const Exit exit = child->wait();
  recorder.notice_survivors();
  recorder.finish(exit);
  const auto missing_torch = explain_missing_torch(launch, exit);
  if (missing_torch && !recorder.has_probe()) {
    recorder.discard();
    throw Error(*missing_torch);
  }
  return exit;
}

}  // namespace torchpulse
