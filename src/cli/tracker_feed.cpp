#include "cli/tracker_feed.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/json.h"
#include "base/secrets.h"
#include "base/units.h"
#include "present/export/tracker_figures.h"
#include "store/reader.h"

namespace torchpulse {

TrackerFeed::TrackerFeed(std::vector<std::string> trackers, RecordOptions& options) : trackers_(std::move(trackers)) {
  options.plugins.emplace_back("torchpulse._trackers.plugin");
  options.command.environment["TORCHPULSE_TRACKERS"] = fmt::format("{}", fmt::join(trackers_, ","));
  options.command.environment["TORCHPULSE_TRACKER_FOLDER"] = fs::absolute(folder_.path());
}

void TrackerFeed::publish(const Run& run, const Report& report) const {
  write_file(folder_.path() / "live", dump_json(live_tracker_figures(run, report), -1));
}

bool TrackerFeed::take_requests() {
  constexpr std::string_view kPrefix = "request-";
  std::error_code failure;
  for (fs::directory_iterator entry(folder_.path(), failure), end; entry != end; entry.increment(failure)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kPrefix)) continue;
    const std::string since = try_read_file(entry->path(), kKiB).value_or("");
    requests_[name.substr(kPrefix.size())] = std::strtoll(since.c_str(), nullptr, 10);
    unlink(entry->path().c_str());
  }
  return !requests_.empty();
}

void TrackerFeed::answer(const fs::path& run_folder) {
  for (const auto& [pid, since_unix_ns] : std::exchange(requests_, {})) {
    Json figures;
    try {
      figures = closing_tracker_figures(load_run(run_folder, {.patience_ms = 1000}), since_unix_ns);
    } catch (const std::exception&) {
      // An empty answer, so that the script does not wait.
    }
    write_file(folder_.path() / ("answer-" + pid), dump_json(figures, -1));
  }
}

std::vector<std::string> TrackerFeed::complaints() const {
  std::vector<std::string> sentences;
  for (const std::string& name : trackers_) {
    if (const auto error = try_read_file(folder_.path() / ("failed-" + name), 4 * kKiB)) {
      sentences.push_back(fmt::format("--{} failed to send: {}", name, text_without_secrets(*error)));
    } else if (!try_read_file(folder_.path() / ("sent-" + name), kKiB)) {
      sentences.push_back(fmt::format("--{0} sent nothing; the process that trains must start a run with {0}.", name));
    }
  }
  return sentences;
}

}  // namespace torchpulse
