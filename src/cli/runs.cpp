#include <fmt/format.h>

#include <algorithm>

#include "analysis/report.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/verbs.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse {
namespace {

struct ListedRun {
  fs::path folder;
  RunInfo info;
  std::string device, error;
  Summary summary;
};

ListedRun list_run(const fs::path& folder) {
  constexpr int64_t kStepsSummarised = 20'000;
  ListedRun listed{folder};
  try {
    const Run run = load_run(folder, {.last_steps = kStepsSummarised});
    listed.info = run.info;
    listed.device = run.main().device.type;
    listed.summary = summarize_main(run.main());
  } catch (const Error& error) {
    listed.error = error.what();
  }
  return listed;
}

Json listed_json(const ListedRun& run) {
  if (!run.error.empty()) return {{"folder", run.folder.string()}, {"error", run.error}};
  return {{"folder", run.folder.string()},
          {"name", run.info.name},
          {"status", kStatusNames[static_cast<size_t>(run.info.status)]},
          {"start_unix_s", static_cast<double>(run.info.start_unix_ns) / 1e9},
          {"duration_s", static_cast<double>(run.info.duration_ns) / 1e9},
          {"device", run.device},
          {"steps", run.summary.step_count},
          {"median_ms", run.summary.median_ms},
          {"last_loss", run.summary.last_loss}};
}

void print_runs_table(const std::vector<ListedRun>& runs) {
  int columns = 3;
  for (const ListedRun& run : runs)
    columns = std::max(columns, display_width(printable(run.folder.filename().string())));
  constexpr std::string_view kRow = "{}  {:<8}  {:<6}{:>10}{:>10}{:>10}\n";
  fmt::print(kRow, fit("RUN", columns), "STATUS", "DEVICE", "STEPS", "STEP", "LOSS");
  for (const ListedRun& run : runs) {
    const std::string name = fit(printable(run.folder.filename().string()), columns);
    if (!run.error.empty()) {
      fmt::print("{}  {}\n", name, printable(run.error));
      continue;
    }
    const Summary& summary = run.summary;
    fmt::print(kRow, name, kStatusNames[static_cast<size_t>(run.info.status)], printable(run.device),
               format_count(summary.step_count), summary.median_ms ? format_duration(*summary.median_ms * 1e6) : "n/a",
               format_number(summary.last_loss));
  }
}

}  // namespace

int runs_verb(Arguments& arguments) {
  std::string parent = kRunsFolder;
  bool json = false;
  arguments.positional("DIR", parent, "The folder that holds the runs (default: torchpulse-runs)");
  arguments.flag("--json", json, "Print one JSON document");
  arguments.parse();
  std::error_code ignored;
  if (parent != kRunsFolder && !fs::is_directory(parent, ignored))
    throw Error(parent + " is not a folder; name one that holds runs");

  std::vector<ListedRun> runs;
  for (const fs::path& folder : list_runs(parent)) runs.push_back(list_run(folder));
  if (runs.empty() && !run_files(parent).empty())
    throw Error(fmt::format("{0} is itself a run; see it with: torchpulse report {0}", parent));
  if (json) {
    Json list = Json::array();
    for (const ListedRun& run : runs) list.push_back(listed_json(run));
    fmt::print("{}\n", dump_json({{"schema", 1}, {"runs", list}}));
  } else if (runs.empty()) {
    fmt::print("No runs in {} yet. Record one with: torchpulse run train.py\n", printable(parent));
  } else {
    print_runs_table(runs);
  }
  return 0;
}

}  // namespace torchpulse
