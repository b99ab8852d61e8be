#include <fmt/format.h>

#include "analysis/ops.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/live_report.h"
#include "cli/outputs.h"
#include "cli/segment_option.h"
#include "cli/verbs.h"
#include "present/html/html.h"
#include "present/terminal/report_text.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse {
namespace {

void write_report_page(const std::string& file, const std::string& page) {
  write_file(file, page);
  fmt::print(stderr, "Wrote {}\n", printable(file));
}

}  // namespace

int report_verb(Arguments& arguments) {
  std::vector<std::string> names;
  std::string html;
  bool json = false, live = false;
  std::optional<double> port;
  arguments.positionals("RUN", names, "A run's folder (default: the latest), or those of a job's nodes");
  arguments.flag("--json", json, "Print one JSON document");
  arguments.option("--html", "FILE", html, "Write one page that needs no network");
  arguments.flag("--live", live, "Serve the page to a browser on this machine, and keep it up to date");
  arguments.number("--port", "N", port, 0, 65535, "The port of --live (default: any free one)");
  SegmentOption segment(arguments);
  arguments.parse();

  if (live && (json || !html.empty())) throw Error("--live serves a page and writes none; leave --json and --html out");
  if (port && !live) throw Error("--port is the port of --live; add that, or leave --port out");
  if (live) serve_live_report(names, port.value_or(0), segment);

  if (names.empty()) names.emplace_back();
  std::vector<fs::path> folders;
  for (const std::string& name : names) folders.push_back(resolve_run(name));

  refuse_to_replace_other_file(html, OutputKind::page);
  const fs::path tuned = folders[0] / "tune.json";
  std::error_code ignored;
  if (!html.empty() && !json && fs::exists(tuned, ignored) && run_files(folders[0]).empty()) {
    write_report_page(html, tune_page(parse_json(read_file(tuned, 16 * kMiB), tuned.string())));
    return 0;
  }

  const Run run = segment.apply(load_runs(folders));
  const Report report = analyze(run);
  if (!html.empty()) write_report_page(html, run_page(run, report));
  if (json) {
    Json document = report_json(run, report);
    document["ops"] = report.ops ? ops_json(*report.ops) : Json();
    fmt::print("{}\n", dump_json(document));
  } else if (html.empty()) {
    fmt::print("{}", report_text(run, report, Terminal::of(STDOUT_FILENO)));
  }
  return 0;
}

}  // namespace torchpulse
