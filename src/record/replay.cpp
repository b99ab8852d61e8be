#include "record/replay.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/error.h"
#include "record/gaps.h"

namespace torchpulse {

void replay_events(const fs::path& file, const fs::path& folder) {
  constexpr int64_t kLatest = 400 * 86400 * kSecond, kEventsPerCommit = 100'000;
  constexpr size_t kMaxProcesses = 4096;
  std::set<int> processes;
  read_event_file(file, [&processes](const KeptEvent& kept) { processes.insert(kept.process); });
  if (processes.empty() || processes.size() > kMaxProcesses || *processes.begin() < 0)
    throw Error(
        fmt::format("{} holds no run's events; record them with `torchpulse run --keep-events`", file.string()));

  RunInfo info{.name = file.filename().string(),
               .torchpulse_version = TORCHPULSE_VERSION,
               .start_unix_ns = unix_ns(),
               .status = Status::finished};
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  RunWriter writer(folder / "run.db", info);
  Locations locations(folder);
  std::map<int, ProcessLog> logs;
  for (const int process : processes) logs.try_emplace(process, writer, locations, process, 0, 0);
  int64_t count = 0;
  read_event_file(file, [&](const KeptEvent& kept) {
    const auto log = logs.find(kept.process);
    if (log == logs.end() || kept.event.time_ns < 0 || kept.event.time_ns > kLatest) return;
    log->second.take(kept.event, kept.text);
    info.duration_ns = std::max(info.duration_ns, kept.event.time_ns);
    if (++count % kEventsPerCommit == 0) writer.commit();
  });
  Gaps gaps;
  gaps.add("This run was made from kept events, which hold no sensor readings and no exit status.");
  for (auto& [process, log] : logs) {
    log.finish();
    gaps.add(log);
  }
  info.missing = gaps.sentences();
  writer.put_info(info);
  writer.commit();
}

}  // namespace torchpulse
