#include "bench/bench.h"

#include <fmt/format.h>

#include "cli/outputs.h"
#include "cli/verbs.h"
#include "present/html/html.h"
#include "present/terminal/screens.h"

namespace torchpulse {

int bench_verb(Arguments& arguments) {
  bool json = false, quick = false;
  std::string html;
  arguments.flag("--json", json, "Print the figures as JSON");
  arguments.flag("--quick", quick, "End within half a minute, with smaller sizes and rougher figures");
  arguments.option("--html", "FILE", html, "Also write the figures and the chart as a page");
  arguments.parse();

  // A page that cannot be written is better found before minutes of work than after.
  refuse_to_replace_other_file(html, OutputKind::page);
  std::optional<AtomicFile> page;
  if (!html.empty()) page.emplace(html);
  const auto result = bench::measure_machine(quick, [](int part, int parts, const std::string& name) {
    fmt::print(stderr, "[{}/{}] {}\n", part, parts, name);
  });
  const Json document = bench::bench_json(result);
  fmt::print("{}", json ? dump_json(document) + '\n' : bench::bench_screen(result, Terminal::of(STDOUT_FILENO)));
  if (page) {
    page->write(bench_page(document));
    page->commit();
  }
  return 0;
}

}  // namespace torchpulse
