#include <fmt/format.h>

#include <csignal>

#include "base/error.h"
#include "base/text.h"
#include "cli/listed_run.h"
#include "cli/live_view.h"
#include "cli/outlets.h"
#include "cli/run_place.h"
#include "cli/verbs.h"
#include "launch/python.h"
#include "launch/signal_relay.h"
#include "present/terminal/report_text.h"
#include "record/project_file.h"
#include "record/run_info.h"
#include "sensors/apple/apple.h"
#include "store/catalog.h"
#include "store/reader.h"
#include "tune/recipe.h"

namespace torchpulse {
namespace {

// Nothing here may change the exit status.
void print_run_summary(const RunPlace& place, LiveView& view, Outlets& outlets) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    const Run run = load_run(place.folder());
    const Report report = analyze(run);
    view.finish(run, report);
    const Terminal terminal = Terminal::of(STDERR_FILENO);
    const std::string hint = "Saved. See it again: torchpulse report " + printable(shell_join({place.handle()}));
    write_all(STDERR_FILENO,
              fmt::format("\n{}\n{}\n", report_text(run, report, terminal), terminal.paint(Ink::dim, hint)));
    outlets.announce(run, report, true);
    // So that the first `torchpulse runs` is quick too.
    if (lies_in_runs_folder(place.folder())) listing_of(place.folder(), true);
  } catch (const std::exception& error) {
    write_all(STDERR_FILENO, "torchpulse: " + printable(error.what()) + "\n");
  }
}

}  // namespace

int run_verb(Arguments& arguments) {
  RecordOptions options;
  options.relay_signals = true;
  std::optional<double> find_nan;
  std::string name, out, recipe, tensorboard, on_finding;
  bool ops = false, wandb = false, mlflow = false;
  std::vector<std::string> words;
  arguments.option("--name", "NAME", name, "A name for the run, which the other verbs take in place of its folder");
  arguments.option("--out", "DIR", out, "Where to store the run (default: torchpulse-runs/<time>-<name>)");
  arguments.option("--recipe", "FILE", recipe, "Apply the settings that `torchpulse tune` found");
  arguments.option("--tensorboard", "DIR", tensorboard, "Also write TensorBoard event files, live");
  arguments.flag("--wandb", wandb, "Send figures and findings to the script's own Weights & Biases run");
  arguments.flag("--mlflow", mlflow, "Send figures and findings to the script's own MLflow run");
  arguments.option("--on-finding", "COMMAND", on_finding,
                   "Run this for each new warning, which it gets as JSON on stdin");
  arguments.choice("--gpu-timing", {"auto", "kernels", "sensors"}, options.gpu_timing,
                   "`kernels` also traces CUDA graphs; `sensors` leaves CUPTI and Metal alone");
  arguments.flag("--ops", ops, "Time the layers and operators of a few steps");
  arguments.number("--find-nan", "STEP", find_nan, 0, 1e12,
                   "From this step on, check every operator for where a NaN arises");
  arguments.flag("--keep-events", options.keep_events, "Also store the raw events, to report a misread loop");
  arguments.command(words);
  arguments.parse();

  options.command.words = user_command(words);
  options.name = name.empty() ? run_name(options.command.words) : name;
  if (ops) options.command.environment["TORCHPULSE_OPS"] = "1";
  if (find_nan) {
    if (ops) throw Error("--ops and --find-nan both take over every operator; give one of them");
    options.command.environment["TORCHPULSE_FIND_NAN"] = std::to_string(static_cast<int64_t>(*find_nan));
    // A compiled model has no layers or operators to tell apart.
    options.command.environment["TORCHDYNAMO_DISABLE"] = "1";
  }
  if (!recipe.empty()) {
    for (const std::string& warning : apply_recipe(recipe, options))
      fmt::print(stderr, "torchpulse: {}\n", printable(warning));
  }
  std::error_code ignored;
  if (const std::string complaint = read_project_file(fs::current_path(ignored)).complaint; !complaint.empty())
    write_all(STDERR_FILENO, "torchpulse: " + printable(complaint) + "\n");
  std::vector<std::string> trackers;
  if (wandb) trackers.emplace_back("wandb");
  if (mlflow) trackers.emplace_back("mlflow");
  const RunPlace place(out, name, options.name);
  options.folder = place.folder();
  try {
    LiveView view(options.folder, tensorboard);
    Outlets outlets(on_finding, trackers, options);
    options.on_progress = [&](const Progress& progress) {
      view.update(progress);
      outlets.update(progress);
      return true;
    };
    const Exit exit = record(options);
    view.hide();
    print_run_summary(place, view, outlets);
    outlets.finish();
    exit_like(exit, has_apple_sensors());
  } catch (...) {
    place.abandon();
    throw;
  }
}

}  // namespace torchpulse
