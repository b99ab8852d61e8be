#include <fmt/format.h>

#include <cmath>
#include <set>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "cli/verbs.h"
#include "store/catalog.h"
#include "store/file_reader.h"
#include "store/removal.h"

namespace torchpulse {
namespace {

// Each once. If one cannot be deleted, none is.
std::vector<fs::path> runs_called(const std::vector<std::string>& names) {
  std::vector<fs::path> folders;
  std::set<fs::path> seen;
  for (const std::string& name : names) {
    // Elsewhere an empty word means the latest run. Here it is more likely an unset variable.
    if (name.empty()) throw Error("a run's name is empty; `torchpulse runs` lists the runs");
    const fs::path folder = resolve_run(name);
    require_removable(folder);
    if (seen.insert(fs::canonical(folder)).second) folders.push_back(folder);
  }
  return folders;
}

// A run that was given its name or its place is never among them, and does not count towards `keep`.
std::vector<fs::path> old_runs(size_t keep, std::optional<double> days) {
  constexpr double kDay = 86'400.0 * kSecond;
  std::vector<fs::path> runs = list_runs();
  std::erase_if(runs, [](const fs::path& folder) { return !has_automatic_name(folder) || fs::is_symlink(folder); });
  runs.resize(runs.size() - std::min(keep, runs.size()));
  std::erase_if(runs, [days](const fs::path& folder) {
    try {
      require_removable(folder);
      if (!days) return false;
      const RunInfo info = read_run_info(run_files(folder).at(0));
      return static_cast<double>(unix_ns() - info.start_unix_ns - info.duration_ns) < *days * kDay;
    } catch (const Error& error) {
      fmt::print(stderr, "torchpulse: {}\n", printable(error.what()));
      return true;
    }
  });
  return runs;
}

}  // namespace

int delete_verb(Arguments& arguments) {
  std::vector<std::string> names;
  std::optional<double> keep, days;
  bool dry_run = false;
  arguments.positionals("RUN", names, "A run's name or folder");
  arguments.number("--keep", "COUNT", keep, 0, 1e9, "Delete all unnamed runs but the latest so many");
  arguments.number("--older-than", "DAYS", days, 0, 1e6, "Delete the unnamed runs that ended so many days ago");
  arguments.flag("--dry-run", dry_run, "Only list what would be deleted");
  arguments.parse();
  const bool by_age = keep || days;
  if (names.empty() && !by_age) throw Error("name the runs to delete, or give --keep COUNT or --older-than DAYS");
  if (!names.empty() && by_age) throw Error("give either runs, or --keep and --older-than, but not both");
  if (keep && *keep != std::floor(*keep)) throw Error("--keep needs a whole number");

  const auto folders = by_age ? old_runs(static_cast<size_t>(keep.value_or(0)), days) : runs_called(names);
  if (folders.empty()) fmt::print("No run to delete.\n");
  for (const fs::path& folder : folders) {
    const std::string shown = printable(folder.string());
    if (dry_run) {
      fmt::print("Would delete the run in {}\n", shown);
    } else if (remove_run(folder)) {
      fmt::print("Deleted {}\n", shown);
    } else {
      fmt::print("Deleted the run in {}. The folder and its other files stay.\n", shown);
    }
  }
  return 0;
}

}  // namespace torchpulse
