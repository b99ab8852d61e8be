#include "check/check.h"

#include <fmt/format.h>

#include "base/json.h"
#include "cli/file_guard.h"
#include "cli/verbs.h"
#include "launch/deferred_signals.h"
#include "launch/python.h"
#include "present/terminal/screens.h"

namespace torchpulse {

int check_verb(Arguments& arguments) {
  bool json = false, against_cpu = false;
  std::optional<double> timeout_s;
  std::vector<std::string> words;
  check::CheckOptions options;
  arguments.flag("--json", json, "Print the problems as JSON");
  arguments.flag("--against-cpu", against_cpu, "Run one step on this machine's GPU and CPU, and compare each layer");
  arguments.flag("--show-output", options.show_output, "Pass what the script prints on to stderr");
  arguments.number("--timeout", "SECONDS", timeout_s, 1, 86400, "End a pass over the script after this long (300)");
  arguments.command(words);
  arguments.parse();

  options.command = user_command(words);
  if (timeout_s) options.timeout_ns = static_cast<int64_t>(*timeout_s * kSecond);
  // It outlasts the guard, which then lists the changes after Ctrl-C too, but does not cover the guard's question.
  std::optional<DeferredSignals> signals;
  FileGuard guard;
  signals.emplace();
  options.protection = guard.protection();
  if (Terminal::of(STDERR_FILENO).interactive) {
    guard.announce();
    fmt::print(stderr, "Running a few steps...\n");
  }
  guard.start();
  const auto result = against_cpu ? check::check_against_cpu(options) : check::check_for_mps(options);
  Json document = check::check_json(result);
  document["protection"] = guard.finish();
  if (json) {
    fmt::print("{}\n", dump_json(document));
  } else {
    guard.announce();
    fmt::print("{}", check::check_screen(result, Terminal::of(STDOUT_FILENO)));
  }
  return result.ready() ? 0 : 1;
}

}  // namespace torchpulse
