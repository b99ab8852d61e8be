// What a close look found, as rows of whole numbers. A `table` event carries rows of one kind as text, a line each.
//
// Lines and names are the probe's numbers, and 0 is none. Times count from the beginning of the window, and rows that
// refer to other rows count those from 1.
#pragma once

#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace torchpulse::wire {

enum class Table : uint8_t { work, idle, kernels, spans, gpu_steps };

// The GPU's time in one kernel, for one operator at one place. GpuWork in store/run.h explains the fields.
struct WorkRow {
  static constexpr Table kTable = Table::work;
  int64_t site = 0, layer = 0, op = 0, kernel = 0, phase = 0, traits = 0, arithmetic = 0;
  int64_t launches = 0, time_ns = 0, calls = 0, flops = 0, bytes = 0;
};

// The time for which the GPU had nothing to do while the host was at one line.
struct IdleRow {
  static constexpr Table kTable = Table::idle;
  int64_t site = 0, time_ns = 0;
};

struct KernelRow {
  static constexpr Table kTable = Table::kernels;
  int64_t start_ns = 0, duration_ns = 0, name = 0, work = 0, span = 0;
};

// Of the host: a step at depth 0, a phase at depth 1, and an operator at depth 2.
struct SpanRow {
  static constexpr Table kTable = Table::spans;
  int64_t start_ns = 0, duration_ns = 0, depth = 0, phase = 0, name = 0, site = 0;
};

// The command buffers of a step. It belongs to no window, and its times count back from its event's.
struct GpuStepRow {
  static constexpr Table kTable = Table::gpu_steps;
  int64_t age_ns = 0, buffers = 0, untimed = 0, busy_ns = 0, starved_ns = 0;
  int64_t forward_ns = 0, backward_ns = 0, optimizer_ns = 0;
};

template <typename Row>
using Cells = std::array<int64_t, sizeof(Row) / sizeof(int64_t)>;

template <typename Row>
void append_row(std::string& text, const Row& row) {
  for (const int64_t cell : std::bit_cast<Cells<Row>>(row)) (text += std::to_string(cell)) += ' ';
  text.back() = '\n';
}

// Those before the first that is malformed. Every cell is brought between 0 and a limit at which sums cannot overflow.
template <typename Row>
std::vector<Row> rows_in(std::string_view text) {
  constexpr int64_t kLargest = int64_t{1} << 56;
  std::vector<Row> rows;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    Cells<Row> cells{};
    for (int64_t& cell : cells) {
      const auto [after, error] = std::from_chars(next, end, cell);
      if (error != std::errc() || after == end) return rows;
      cell = cell < 0 ? 0 : cell > kLargest ? kLargest : cell;
      next = after + 1;
    }
    rows.push_back(std::bit_cast<Row>(cells));
  }
  return rows;
}

}  // namespace torchpulse::wire
