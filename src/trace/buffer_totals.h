// Sums the command buffers of each step.
#pragma once

#include <algorithm>

#include "base/phase.h"
#include "trace/metal_hook.h"
#include "wire/tables.h"

namespace torchpulse::trace {

constexpr uint64_t buffer_label(int64_t step, Phase phase) {
  return static_cast<uint64_t>(step) << 8 | static_cast<uint8_t>(phase);
}

class BufferTotals {
 public:
  // Buffers come in the order of their commits. Until take(), a row's `age_ns` is the time of its first.
  void add(const metal::Buffer& buffer) {
    if (rows_.empty() || buffer.label >> 8 != step_) rows_.push_back({.age_ns = buffer.commit_ns});
    step_ = buffer.label >> 8;
    wire::GpuStepRow& row = rows_.back();
    ++row.buffers;
    row.untimed += buffer.start_ns == 0;
    if (buffer.start_ns == 0) return;
    if (reached_ns_ > 0) row.starved_ns += std::max<int64_t>(buffer.commit_ns - reached_ns_, 0);
    // Buffers overlap, and that time counts once.
    const int64_t busy_ns = std::max<int64_t>(buffer.end_ns - std::max(buffer.start_ns, reached_ns_), 0);
    reached_ns_ = std::max(reached_ns_, buffer.end_ns);
    row.busy_ns += busy_ns;
    const auto phase = static_cast<Phase>(buffer.label & 0xFF);
    if (phase == Phase::forward) row.forward_ns += busy_ns;
    if (phase == Phase::backward) row.backward_ns += busy_ns;
    if (phase == Phase::optimizer) row.optimizer_ns += busy_ns;
  }

  // Buffers that the hook had no room for. They came after those that have been added.
  void add_missed(int64_t count, int64_t now_ns) {
    if (count == 0) return;
    if (rows_.empty()) rows_.push_back({.age_ns = now_ns});
    rows_.back().buffers += count;
    rows_.back().untimed += count;
  }

  // The last step stays, unless it `is_whole`.
  std::vector<wire::GpuStepRow> take(int64_t now_ns, bool is_whole) {
    const auto end = rows_.end() - (is_whole || rows_.empty() ? 0 : 1);
    std::vector<wire::GpuStepRow> taken(rows_.begin(), end);
    rows_.erase(rows_.begin(), end);
    for (wire::GpuStepRow& row : taken) row.age_ns = now_ns - row.age_ns;
    return taken;
  }

 private:
  std::vector<wire::GpuStepRow> rows_;
  uint64_t step_ = 0;
  int64_t reached_ns_ = 0;
};

}  // namespace torchpulse::trace
