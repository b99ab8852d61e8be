#include "present/export/export.h"

#include <fmt/format.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/outputs.h"
#include "cli/segment_option.h"
#include "cli/verbs.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse {

int export_verb(Arguments& arguments) {
  std::string name, format, out;
  arguments.positional("RUN", name, "The run's folder (default: the latest)");
  arguments.choice("--to", {"tensorboard", "perfetto", "csv"}, format, "The format");
  arguments.option("--out", "PATH", out, "The file to write, or - for stdout; for TensorBoard, the folder");
  SegmentOption segment(arguments);
  arguments.require("--to");
  arguments.require("--out");
  arguments.parse();

  Run run = segment.apply(load_run(resolve_run(name)));
  const Report report = format == "tensorboard" ? analyze(run) : Report();
  // A table's rows are steps of one kind. A trace has room for all.
  const int64_t all_steps = run.main().step_count();
  if (format != "perfetto" && has_several_segments(run)) run = counted_view(run);
  std::string hint;
  if (format == "csv") {
    refuse_to_replace_other_file(out, OutputKind::csv);
    export_csv(run, out);
  } else if (format == "perfetto") {
    refuse_to_replace_other_file(out, OutputKind::perfetto);
    export_perfetto(run, out);
    hint = "; open it at https://ui.perfetto.dev";
  } else {
    export_tensorboard(run, report, out);
    hint = "; see it with: " + shell_join({"tensorboard", "--logdir", out});
  }
  fmt::print(stderr, "{}\n",
             printable(fmt::format("Wrote {} steps to {}{}", format_count(run.main().step_count()), out, hint)));
  if (const int64_t others = all_steps - run.main().step_count(); others > 0)
    fmt::print(stderr, "Segments of another kind have {} more steps; --segment N exports one.\n", format_count(others));
  return 0;
}

}  // namespace torchpulse
