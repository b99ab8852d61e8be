#include "probe/buffer_trace.h"

#include <set>
#include <utility>

#include "probe/notes.h"
#include "probe/operator_trace.h"
#include "probe/tables.h"
#include "trace/buffer_totals.h"

namespace torchpulse::probe::buffers {
namespace {

struct Watching {
  trace::BufferTotals totals;
  Collected collected;
  int64_t missed = 0;  // as the hook last had it
  std::set<int64_t> errors;
  Phase phase = Phase::other;

  std::shared_ptr<trace::Look> look;
  int64_t window_end_ns = 0;  // 0 while it is open
  std::vector<trace::Activity> window;
};
Watching& watching = *new Watching;

void take_buffer(const trace::metal::Buffer& buffer) {
  watching.totals.add(buffer);
  ++watching.collected.buffers;
  watching.collected.untimed += buffer.start_ns == 0;
  if (buffer.error != 0 && watching.errors.insert(buffer.error).second)
    emit_text({.type = Type::note}, failed_buffer_note(buffer.error));
  const bool is_late = watching.window_end_ns != 0 && buffer.commit_ns > watching.window_end_ns;
  if (watching.look && buffer.commit_ns >= watching.look->start_ns() && !is_late)
    watching.window.push_back({buffer.commit_ns, buffer.start_ns, buffer.end_ns});
}

void take_missed() {
  const int64_t missed = trace::metal::missed(), count = missed - std::exchange(watching.missed, missed);
  watching.totals.add_missed(count, now_ns());
  watching.collected.buffers += count;
  watching.collected.untimed += count;
}

}  // namespace

std::string watch() {
  std::string obstacle = trace::metal::watch();
  trace::metal::take_ended();
  watching = {.missed = trace::metal::missed()};
  state.now.labels_buffers = obstacle.empty();
  return obstacle;
}

// Work stays in the open buffer for a while, so a wait or a fetch commits that of the call before it.
void label(Call call) {
  if (call == Call::forward) watching.phase = Phase::forward;
  if (call == Call::backward) watching.phase = Phase::backward;
  if (call == Call::step) watching.phase = Phase::optimizer;
  trace::metal::set_label(trace::buffer_label(state.now.steps, watching.phase));
}

void begin_window() {
  collect(false);
  if (watching.look) return;
  watching.look = operators::present_look();
  watching.window_end_ns = 0;
  watching.window.clear();
  if (watching.look) emit({.time_ns = watching.look->start_ns(), .type = Type::window_begin});
}

void end_window(int64_t steps) {
  if (!watching.look || watching.window_end_ns != 0) return;
  watching.window_end_ns = now_ns();
  emit(wire::WindowEnd{steps}.pack());
  if (steps == 0) watching.look.reset();
}

Collected collect(bool is_last) {
  if (is_last) {
    trace::metal::stop();
    state.now.labels_buffers = false;
  }
  for (const trace::metal::Buffer& buffer : trace::metal::take_ended()) take_buffer(buffer);
  take_missed();
  emit_rows(watching.totals.take(now_ns(), is_last));
  const int64_t oldest_ns = trace::metal::oldest_commit_ns();
  const bool has_ended = watching.look && watching.look->end_ns() != 0 && watching.window_end_ns != 0;
  if (has_ended && (oldest_ns == 0 || oldest_ns > watching.window_end_ns)) {
    const auto look = std::move(watching.look);
    operators::report(*look, trace::share_out_buffers(*look, std::move(watching.window)));
  }
  return {watching.look && watching.window_end_ns != 0, oldest_ns != 0, watching.collected.buffers,
          watching.collected.untimed};
}

}  // namespace torchpulse::probe::buffers
