#include "analysis/compare.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/json.h"
#include "cli/outputs.h"
#include "cli/verbs.h"
#include "present/html/html.h"
#include "present/terminal/compare_text.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse {
namespace {

// B is the latest run that is not A, and A the one before it.
std::pair<fs::path, fs::path> runs_to_compare(const std::string& name_a, const std::string& name_b) {
  if (!name_b.empty()) return {resolve_run(name_a), resolve_run(name_b)};
  std::vector<fs::path> latest = latest_runs(2);
  if (name_a.empty() && latest.size() == 2) return {latest[0], latest[1]};
  if (!name_a.empty()) {
    const fs::path a = resolve_run(name_a);
    std::error_code ignored;
    std::erase_if(latest, [&](const fs::path& folder) { return fs::equivalent(folder, a, ignored); });
    if (!latest.empty()) return {a, latest.back()};
  }
  throw Error(fmt::format("./{} holds no second run to compare; record one, or name two runs", kRunsFolder));
}

}  // namespace

int compare_verb(Arguments& arguments) {
  std::string name_a, name_b, page_file;
  bool json = false;
  std::optional<double> percent;
  arguments.positional("A", name_a, "The run to compare against (default: the one before the latest)");
  arguments.positional("B", name_b, "The run to judge (default: the latest)");
  arguments.flag("--json", json, "Print one JSON document");
  arguments.option("--html", "FILE", page_file, "Also write a page to share");
  arguments.number("--fail-if-slower", "PERCENT", percent, 0, 10'000,
                   "Exit with 1 if B takes over this much more time");
  arguments.parse();

  refuse_to_replace_other_file(page_file, OutputKind::page);
  const auto [folder_a, folder_b] = runs_to_compare(name_a, name_b);
  const Run a = load_run(folder_a);
  const Run b = load_run(folder_b);
  const Report report_a = analyze(a), report_b = analyze(b);
  Comparison comparison = compare_runs(a, report_a, b, report_b);
  if (percent) comparison.gate = check_gate(comparison, *percent);
  if (!page_file.empty()) write_file(page_file, compare_page(report_a.shown(a), report_b.shown(b), comparison));
  fmt::print("{}", json ? dump_json(comparison_json(comparison)) + "\n"
                        : compare_text(comparison, Terminal::of(STDOUT_FILENO)));
  return comparison.gate && comparison.gate->failed ? 1 : 0;
}

}  // namespace torchpulse
