#include "analysis/compare.h"

#include <fmt/format.h>

#include "base/json.h"
#include "cli/outputs.h"
#include "cli/verbs.h"
#include "present/html/html.h"
#include "present/terminal/compare_text.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse {

int compare_verb(Arguments& arguments) {
  std::string name_a, name_b, page_file;
  bool json = false;
  std::optional<double> percent;
  arguments.positional("A", name_a, "The run to compare against");
  arguments.positional("B", name_b, "The run to judge");
  arguments.require("A");
  arguments.require("B");
  arguments.flag("--json", json, "Print one JSON document");
  arguments.option("--html", "FILE", page_file, "Also write a page to share");
  arguments.number("--fail-if-slower", "PERCENT", percent, 0, 10'000,
                   "Exit with 1 if B takes over this much more time");
  arguments.parse();

  refuse_to_replace_other_file(page_file, OutputKind::page);
  const Run a = load_run(resolve_run(name_a));
  const Run b = load_run(resolve_run(name_b));
  const Report report_a = analyze(a), report_b = analyze(b);
  Comparison comparison = compare_runs(a, report_a, b, report_b);
  if (percent) comparison.gate = check_gate(comparison, *percent);
  if (!page_file.empty()) write_file(page_file, compare_page(report_a.shown(a), report_b.shown(b), comparison));
  fmt::print("{}", json ? dump_json(comparison_json(comparison)) + "\n"
                        : compare_text(comparison, Terminal::of(STDOUT_FILENO)));
  return comparison.gate && comparison.gate->failed ? 1 : 0;
}

}  // namespace torchpulse
