#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/parallel.h"
#include "base/terminal.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/listed_run.h"
#include "cli/verbs.h"
#include "store/catalog.h"

namespace torchpulse {
namespace {

struct ListedRun {
  fs::path folder;
  Listing listing;
  std::string error;
};

std::vector<ListedRun> listed_runs(const fs::path& parent) {
  // A few runs in a folder of the user's own are quick to read, so nothing is written there.
  constexpr size_t kManyRuns = 100;
  std::vector<ListedRun> runs;
  for (fs::path& folder : list_runs(parent)) runs.push_back({std::move(folder)});
  const bool keep = runs.size() >= kManyRuns || (!runs.empty() && lies_in_runs_folder(runs.front().folder));
  for_each_in_parallel(runs.size(), [&](size_t i) {
    try {
      runs[i].listing = listing_of(runs[i].folder, keep);
    } catch (const Error& error) {
      runs[i].error = error.what();
    }
  });
  return runs;
}

Json listed_json(const ListedRun& run) {
  if (!run.error.empty()) return {{"folder", run.folder.string()}, {"error", run.error}};
  const Listing& listing = run.listing;
  return {{"folder", run.folder.string()},
          {"name", listing.name},
          {"command", listing.command},
          {"status", kStatusNames[static_cast<size_t>(listing.status)]},
          {"start_unix_s", static_cast<double>(listing.start_unix_ns) / 1e9},
          {"duration_s", static_cast<double>(listing.duration_ns) / 1e9},
          {"device", listing.device},
          {"steps", listing.steps},
          {"median_ms", listing.median_ms},
          {"last_loss", listing.last_loss}};
}

// What follows `torchpulse run`. The script is left out where the folder's name shows it.
std::string arguments_text(const ListedRun& run) {
  std::vector<std::string> words = run.listing.command;
  if (!words.empty() && fs::path(words.front()).filename().string().starts_with("python")) words.erase(words.begin());
  const bool starts_with_script = !words.empty() && words.front() == run.listing.name;
  if (starts_with_script && has_automatic_name(run.folder)) words.erase(words.begin());
  return printable(shell_join(words));
}

void print_runs_table(const std::vector<ListedRun>& runs) {
  constexpr int kFewestArgumentColumns = 24, kArgumentColumnsInAFile = 200;
  int columns = 3;
  for (const ListedRun& run : runs)
    columns = std::max(columns, display_width(printable(run.folder.filename().string())));
  constexpr std::string_view kRow = "{}  {:<8}  {:<6}{:>12}{:>11}{:>10}{:>10}";
  const std::string header =
      fmt::format(kRow, fit("RUN", columns), "STATUS", "DEVICE", "DURATION", "STEPS", "STEP", "LOSS");
  const int left = Terminal::of(STDOUT_FILENO).columns - display_width(header) - 3;
  const int argument_columns = isatty(STDOUT_FILENO) ? std::max(left, kFewestArgumentColumns) : kArgumentColumnsInAFile;
  fmt::print("{}  ARGUMENTS\n", header);
  for (const ListedRun& run : runs) {
    const std::string name = fit(printable(run.folder.filename().string()), columns);
    if (!run.error.empty()) {
      fmt::print("{}  {}\n", name, printable(run.error));
      continue;
    }
    const Listing& listing = run.listing;
    const std::string arguments = clip(arguments_text(run), argument_columns);
    fmt::print(kRow, name, kStatusNames[static_cast<size_t>(listing.status)], printable(listing.device),
               format_duration(static_cast<double>(listing.duration_ns)), format_count(listing.steps),
               listing.median_ms ? format_duration(*listing.median_ms * 1e6) : "n/a", format_number(listing.last_loss));
    fmt::print("{}{}\n", arguments.empty() ? "" : "  ", arguments);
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

  const std::vector<ListedRun> runs = listed_runs(parent);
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
