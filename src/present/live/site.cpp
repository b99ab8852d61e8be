#include "present/live/site.h"

#include <algorithm>

#include "present/html/page.h"
#include "present/html/parts.h"
#include "present/html/run_page.h"
#include "present/live/gate.h"
#include "store/reader.h"

namespace torchpulse::live {
namespace {

constexpr std::string_view kListPath = "/runs", kRunPath = "/run/";

html::Html message_body(std::string_view title, std::string_view sentence, html::Tone tone) {
  return html::hero(html::text(title), {}, sentence, tone);
}

}  // namespace

Site::Site(Options options) : options_(std::move(options)), shelf_(options_.runs_folder) {
  for (const fs::path& folder : options_.named) shelf_.add(folder);
}

std::optional<Site::Content> Site::run_content(const std::vector<fs::path>& folders, bool narrowed,
                                               const Content& before) const {
  const std::string id = run_id(folders.front());
  std::string stamp = id;
  for (const fs::path& folder : folders) stamp += run_stamp(folder);
  if (stamp == before.stamp) return std::nullopt;
  try {
    Run run = load_runs(folders, {.patience_ms = 2000});
    if (narrowed && options_.narrow) run = options_.narrow(std::move(run));
    const html::Html marker =
        html::markup(R"(<i class="run" data-run="{}-{}" hidden></i>)", id, run.info.start_unix_ns);
    return Content{run.info.name, marker + html::run_body(run, analyze(run)),
                   run.info.status == Status::running ? "" : stamp};
  } catch (const std::exception& error) {
    const std::string name = folders.front().filename().string();
    return Content{name, message_body(name, error.what(), html::kWarning)};
  }
}

std::optional<Site::Content> Site::content_at(const std::string& path, const Content& before) {
  if (path == "/" && !options_.named.empty()) return run_content(options_.named, true, before);
  if (!path.starts_with(kRunPath) || shelf_.runs().empty()) shelf_.refresh();
  if (path == kListPath)
    return Content{"Runs", list_.body(shelf_.runs(), fmt::format("/{}{}", options_.token, kRunPath))};
  const auto folder = path == "/" ? shelf_.latest() : shelf_.find(path.substr(kRunPath.size()));
  if (folder) return run_content({*folder}, path == "/", before);
  if (path != "/")
    return Content{"No such run", message_body("No such run", "It may have been deleted.", html::kPlain)};
  return Content{"No run yet",
                 message_body("No run yet", "Start one in this folder: torchpulse run train.py", html::kPlain)};
}

http::Response Site::respond(const http::Request& request, int64_t time_ns) {
  constexpr size_t kMostPages = 8;
  constexpr int64_t kShortestRest = 500 * kMillisecond, kRestFactor = 20;
  std::optional<std::string> path = admitted_path(request, options_.token);
  if (!path) return {403, "Open the whole address that `torchpulse report --live` printed.\n"};
  if (path->empty()) path = "/";
  if (path != "/" && path != kListPath && !path->starts_with(kRunPath)) return {404, "There is no such page.\n"};

  if (pages_.size() >= kMostPages && !pages_.contains(*path)) {
    const auto is_older = [](auto& a, auto& b) { return a.second.due_ns < b.second.due_ns; };
    pages_.erase(std::min_element(pages_.begin(), pages_.end(), is_older));
  }
  Page& page = pages_[*path];
  if (time_ns >= page.due_ns) {
    const int64_t start_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    if (auto content = content_at(*path, page.content)) {
      page.content = std::move(*content);
      page.edition = fmt::format("{:x}", std::hash<std::string>()(page.content.body.source));
    }
    const int64_t cost_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    page.due_ns = time_ns + std::max(kShortestRest, kRestFactor * cost_ns);
  }
  if (request.query == "shown=" + page.edition) return {204, ""};
  const std::string list_link = fmt::format("/{}{}", options_.token, kListPath);
  return {200, html::live_page(page.content.title, page.content.body, page.edition, list_link),
          "text/html; charset=utf-8"};
}

}  // namespace torchpulse::live
