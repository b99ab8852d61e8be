#include "present/export/export.h"

#include <fmt/format.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/outputs.h"
#include "cli/verbs.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse {

int export_verb(Arguments& arguments) {
  std::string name, format, out;
  arguments.positional("RUN", name, "The run's folder (default: the latest)");
  arguments.choice("--to", {"tensorboard", "perfetto", "csv"}, format, "The format");
  arguments.option("--out", "PATH", out, "The file to write, or - for stdout; for TensorBoard, the folder");
  arguments.require("--to");
  arguments.require("--out");
  arguments.parse();

  const Run run = load_run(resolve_run(name));
  std::string hint;
  if (format == "csv") {
    refuse_to_replace_other_file(out, OutputKind::csv);
    export_csv(run, out);
  } else if (format == "perfetto") {
    refuse_to_replace_other_file(out, OutputKind::perfetto);
    export_perfetto(run, out);
    hint = "; open it at https://ui.perfetto.dev";
  } else {
    export_tensorboard(run, analyze(run), out);
    hint = "; see it with: " + shell_join({"tensorboard", "--logdir", out});
  }
  fmt::print(stderr, "{}\n",
             printable(fmt::format("Wrote {} steps to {}{}", format_count(run.main().step_count()), out, hint)));
  return 0;
}

}  // namespace torchpulse
