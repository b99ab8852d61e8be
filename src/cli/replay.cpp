#include "record/replay.h"

#include <fmt/format.h>

#include "cli/verbs.h"
#include "present/terminal/report_text.h"
#include "store/reader.h"

namespace torchpulse {

int replay_verb(Arguments& arguments) {
  std::string file, out;
  arguments.positional("EVENTS", file, "The file that `run --keep-events` left in the run's folder");
  arguments.option("--out", "DIR", out, "Where to store the run (default: nowhere)");
  arguments.require("EVENTS");
  arguments.parse();

  const TemporaryFolder scratch;
  const fs::path folder = out.empty() ? scratch.path() : fs::path(out);
  replay_events(file, folder);
  const Run run = load_run(folder);
  fmt::print("{}", report_text(run, analyze(run), Terminal::of(STDOUT_FILENO)));
  return 0;
}

}  // namespace torchpulse
