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

enum class Table : uint8_t { work, idle, kernels, spans, gpu_steps, calls };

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

// Something that a thread or a task did for a request. It belongs to no window, and ends at its event's time.
struct CallRow {
  static constexpr Table kTable = Table::calls;
  // A model's call; a library's function such as generate() begins or ends; that has made a token; a wait for the GPU.
  enum Kind : uint8_t { kCall, kBegin, kEnd, kToken, kRead };
  static constexpr int64_t kServed = 1;          // not in the plain course of the main thread
  static constexpr int64_t kUnread = 2;          // its result is on a GPU
  static constexpr int64_t kPredictsTokens = 4;  // it gives a score to each word of its vocabulary, or is generate()
  static constexpr int64_t kForDecoder = 8;      // its tokens are no prompt, but the input of a decoder
  static constexpr int64_t kFailed = 16;         // the function has raised an error

  int64_t kind = kCall, strand = 0, duration_ns = 0;
  int64_t subject = 0;  // the module's number, or the function's name
  int64_t traits = 0;
  int64_t rows = 0, width = 0;  // of the input; the second only of token ids
  int64_t arguments = 0;
  int64_t timestep = 0;  // rises with that of a call that may denoise; 0 for none
  int64_t cache_bytes = 0, weight_bytes = 0;
  int64_t new_tokens = 0;  // that generate() has returned, without padding; 0 if that is not known
};

template <typename Row>
using Cells = std::array<int64_t, sizeof(Row) / sizeof(int64_t)>;

template <typename Row>
void append_row(std::string& text, const Row& row) {
  constexpr size_t kLongestCell = 21;
  std::array<char, kLongestCell * std::tuple_size_v<Cells<Row>>> digits;  // NOLINT(*-member-init)
  char* next = digits.data();
  for (const int64_t cell : std::bit_cast<Cells<Row>>(row)) {
    next = std::to_chars(next, next + kLongestCell - 1, cell).ptr;
    *next++ = ' ';
  }
  text.append(digits.data(), next);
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
