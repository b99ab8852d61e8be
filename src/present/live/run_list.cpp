#include "present/live/run_list.h"

#include "analysis/outlook.h"
#include "base/error.h"
#include "base/units.h"
#include "present/html/parts.h"
#include "present/html/run_page.h"
#include "present/live/run_shelf.h"
#include "store/reader.h"

namespace torchpulse::live {
namespace {

html::Html steps_cell(const Run& run, const Summary& summary) {
  const std::optional<Outlook> outlook = outlook_of(run.main(), run.info.status);
  if (!outlook || run.info.status != Status::running) return html::text(format_count(summary.step_count));
  return html::markup("{}<small>{}</small>{}", format_count(outlook->steps), total_words(*outlook),
                      html::meter(outlook->share(), "accent"));
}

html::Html status_cell(const Run& run) {
  const std::optional<Outlook> outlook = outlook_of(run.main(), run.info.status);
  return html::markup("{}<small>{}</small>", html::status_badge(run.info), outlook ? time_left_words(*outlook) : "");
}

}  // namespace

RunList::Row RunList::read_row(const fs::path& folder, const std::string& link) {
  using namespace html;
  constexpr LoadOptions kEnd{.last_steps = 2000, .patience_ms = 300};
  const auto title = [&](const std::string& detail) {
    return markup(R"(<a href="{}{}">{}</a><small>{}</small>)", link, run_id(folder), folder.filename().string(),
                  detail);
  };
  const std::string stamp = run_stamp(folder);
  try {
    const Run run = load_run(folder, kEnd);
    const Summary summary = summarize_main(run.main());
    return {run.info.status == Status::running ? "" : stamp,
            {title(run.info.name + " · " + format_local_time(run.info.start_unix_ns, "%Y-%m-%d %H:%M")),
             status_cell(run), steps_cell(run, summary), text(format_ms(summary.median_ms)),
             text(format_number(summary.last_loss)), text(format_duration(run.info.duration_ns))}};
  } catch (const Error& error) {
    return {"", {title(error.what()), badge("unreadable", kWarning), {}, {}, {}, {}}};
  }
}

html::Html RunList::body(const std::vector<fs::path>& runs, const std::string& link) {
  using namespace html;
  constexpr size_t kMostRuns = 100;
  Table table({{"Run"},
               {"Status"},
               {"Steps", "number"},
               {"Median step", "number optional"},
               {"Loss", "number optional"},
               {"Duration", "number optional"}});
  std::map<fs::path, Row> rows;
  for (const fs::path& folder : std::span(runs).first(std::min(runs.size(), kMostRuns))) {
    Row& row = rows[folder] = rows_[folder];
    if (row.stamp.empty() || row.stamp != run_stamp(folder)) row = read_row(folder, link);
    table.add(row.cells);
  }
  rows_ = std::move(rows);
  std::vector<std::string> remarks;
  if (runs.empty()) remarks.emplace_back("There is no run yet. Record one with: torchpulse run train.py");
  if (runs.size() > kMostRuns) {
    remarks.push_back(fmt::format("These are the newest {} of {}; `torchpulse runs` lists them all.", kMostRuns,
                                  format_count(std::ssize(runs))));
  }
  return section("Runs", card(table.html(), "runs") + notices(remarks), "The newest first");
}

}  // namespace torchpulse::live
