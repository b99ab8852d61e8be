#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "cli/verbs.h"
#include "present/top/full_screen.h"
#include "present/top/live_scene.h"
#include "present/top/views.h"
#include "sensors/apple/apple.h"

namespace torchpulse {
namespace top {
namespace {

constexpr int64_t kEndedRunsLinger = 15 * kSecond;

void emit(const std::string& text) {
  if (!write_all(STDOUT_FILENO, text)) throw Error(fmt::format("cannot write the output: {}", std::strerror(errno)));
}

void emit_json_line(const Scene& scene) { emit(dump_json(json_view(scene), -1) + "\n"); }

// Shows next() until the user leaves.
void watch(const std::function<const Scene&()>& next, int64_t interval_ns) {
  FullScreen screen;
  // The first frame has no shares yet, so the second follows soon.
  for (int64_t pause_ns = std::min(interval_ns, 300 * kMillisecond);; pause_ns = interval_ns) {
    const int64_t deadline_ns = now_ns() + pause_ns;
    const Scene& scene = next();
    auto event = FullScreen::Event::redraw;
    while (event == FullScreen::Event::redraw) {
      screen.draw(screen_view(scene, Terminal::of(STDOUT_FILENO)));
      event = screen.wait_until(deadline_ns);
    }
    if (event == FullScreen::Event::quit) return;
  }
}

struct TopOutput {
  bool once = false, json = false;
  int64_t interval_ns = kSecond;

  bool full_screen() const { return !once && !json && Terminal::of(STDOUT_FILENO).interactive; }
};

void show_replay(const fs::path& file, const TopOutput& mode) {
  Scene scene{.title = "replay of " + file.filename().string(), .replay = true};
  for (Reading& reading : replay_snapshot(file)) {
    scene.add(std::move(reading));
    if (mode.json && !mode.once) emit_json_line(scene);
  }
  if (mode.full_screen()) return watch([&scene]() -> const Scene& { return scene; }, mode.interval_ns);
  if (!mode.json) return emit(table_view(scene));
  if (mode.once) emit_json_line(scene);
}

void show_live(const TopOutput& mode) {
  LiveScene live(kEndedRunsLinger);
  if (mode.full_screen()) return watch([&live]() -> const Scene& { return live.update(); }, mode.interval_ns);
  if (!mode.json) return emit(table_view(live.settle()));
  emit_json_line(live.settle());
  while (!mode.once) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(mode.interval_ns));
    emit_json_line(live.update());
  }
}

}  // namespace
}  // namespace top

int top_verb(Arguments& arguments) {
  top::TopOutput mode;
  std::string snapshot;
  std::optional<double> interval_s;
  arguments.flag("--once", mode.once, "Print one plain table and exit, as for a pipe");
  arguments.flag("--json", mode.json, "Print a line of JSON for each reading");
  arguments.option("--replay", "SNAPSHOT", snapshot, "Show a Mac's readings from `doctor --snapshot`");
  arguments.number("--interval", "SECONDS", interval_s, 0.1, 3600, "The time between readings (default: 1)");
  arguments.parse();
  if (interval_s) mode.interval_ns = std::llround(*interval_s * kSecond);
  snapshot.empty() ? top::show_live(mode) : top::show_replay(snapshot, mode);
  return 0;
}

}  // namespace torchpulse
