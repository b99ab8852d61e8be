#include "record/window_log.h"

#include <algorithm>
#include <bit>

namespace torchpulse {
namespace {

template <typename Row>
void append_rows(std::vector<Row>& rows, std::string_view text) {
  constexpr size_t kMostRows = 16384;
  for (const Row& row : wire::rows_in<Row>(text)) {
    if (rows.size() < kMostRows) rows.push_back(row);
  }
}

// Lists what the probe's numbers stand for, each once. Places in the list count from 1, and 0 is none.
template <typename T>
class Listing {
 public:
  Listing(const std::unordered_map<uint32_t, T>& defined, std::vector<T>& list) : defined_(defined), list_(list) {}

  uint32_t operator()(int64_t number) {
    const auto found = defined_.find(static_cast<uint32_t>(number));
    if (found == defined_.end()) return 0;
    const auto [place, is_new] = places_.try_emplace(found->first, list_.size() + 1);
    if (is_new) list_.push_back(found->second);
    return place->second;
  }

 private:
  const std::unordered_map<uint32_t, T>& defined_;
  std::vector<T>& list_;
  std::map<uint32_t, uint32_t> places_;
};

template <typename Row>
uint32_t row_among(const std::vector<Row>& rows, int64_t number) {
  return number <= std::ssize(rows) ? static_cast<uint32_t>(number) : 0;
}

Phase phase_numbered(int64_t number) { return static_cast<Phase>(std::min<int64_t>(number, kPhaseCount - 1)); }

}  // namespace

void WindowLog::add_table(const wire::Event& event, std::string_view text) {
  switch (static_cast<wire::Table>(event.site)) {
    case wire::Table::work:
      return append_rows(tables_.work, text);
    case wire::Table::idle:
      return append_rows(tables_.idle, text);
    case wire::Table::kernels:
      return append_rows(tables_.kernels, text);
    case wire::Table::spans:
      return append_rows(tables_.spans, text);
    case wire::Table::gpu_steps:
      for (const wire::GpuStepRow& row : wire::rows_in<wire::GpuStepRow>(text)) {
        writer_.add_gpu_step(process_, {event.time_ns - row.age_ns, row.buffers, row.untimed, row.busy_ns,
                                        row.starved_ns, row.forward_ns, row.backward_ns, row.optimizer_ns});
      }
      return;
  }
}

void WindowLog::store(KernelWindow window, const wire::WindowDone& done) {
  // Every window adds to gpu.busy. The first few, and then ever fewer, say where the time went.
  constexpr int64_t kWindowsWithTables = 12, kWindowsWithTimelines = 3;
  const Tables tables = std::exchange(tables_, {});
  if (window.steps <= 0) return;
  window.kernel_count = done.kernel_count;
  window.busy_ns = done.busy_ns;
  for (const wire::WorkRow& row : tables.work) {
    if (phase_numbered(row.phase) == Phase::transfer)
      window.copy_ns = std::min(window.copy_ns + row.time_ns, done.busy_ns);
  }
  const int64_t key = windows_++;
  if (tables.work.empty() || (key >= kWindowsWithTables && !std::has_single_bit(static_cast<uint64_t>(key))))
    return writer_.put_window(process_, key, window);

  Listing line(definitions_.sites, window.lines);
  Listing label(definitions_.names, window.labels), name(definitions_.names, window.names);
  for (const wire::WorkRow& row : tables.work) {
    window.work.push_back({line(row.site), label(row.layer), label(row.op), name(row.kernel), phase_numbered(row.phase),
                           static_cast<uint32_t>(row.traits),
                           static_cast<Arithmetic>(row.arithmetic < kArithmeticCount ? row.arithmetic : 0),
                           row.launches, row.time_ns, row.calls, row.flops, row.bytes});
  }
  for (const wire::IdleRow& row : tables.idle) window.idle.push_back({line(row.site), row.time_ns});
  if (timelines_++ < kWindowsWithTimelines) {
    for (const wire::SpanRow& row : tables.spans) {
      window.spans.push_back({window.start_ns + row.start_ns, row.duration_ns, static_cast<uint32_t>(row.depth),
                              phase_numbered(row.phase), label(row.name), line(row.site)});
    }
    for (const wire::KernelRow& row : tables.kernels) {
      if (const uint32_t its_name = name(row.name)) {
        window.kernels.push_back({window.start_ns + row.start_ns, row.duration_ns, its_name - 1,
                                  row_among(tables.work, row.work), row_among(tables.spans, row.span)});
      }
    }
  }
  writer_.put_window(process_, key, window);
}

}  // namespace torchpulse
