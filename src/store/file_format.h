// The run file, as docs/run-format.md describes it. A change here needs a new version, a migration and a fixture.
#pragma once

#include <bit>
#include <cstring>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>
#include <stdexcept>

#include "store/run.h"

namespace torchpulse::file_format {

constexpr int64_t kApplicationId = 0x54504C53;  // "TPLS"
constexpr int64_t kVersion = 2;
constexpr int64_t kWholeRun = -1;  // in place of a process's number
// Above any real time or size, and low enough that sums of the values cannot overflow.
constexpr uint64_t kMaxQuantity = uint64_t{1} << 56;

constexpr const char* kSchema = R"(
  CREATE TABLE documents(process INTEGER, kind TEXT, key INTEGER, json TEXT, UNIQUE(process, kind, key));
  CREATE TABLE chunks(id INTEGER PRIMARY KEY, process INTEGER, stream TEXT, name TEXT, last_key INTEGER,
                      first_row INTEGER, row_count INTEGER, checksum INTEGER, data BLOB);
  CREATE INDEX chunks_by_key ON chunks(process, stream, last_key);)";

class Damaged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

constexpr size_t kMaxColumns = 24;
using Row = std::array<uint64_t, kMaxColumns>;

// A row is a mask of the columns that differ from the row before, and then those differences.
inline void encode_row(const Row& row, Row& previous, std::string& data) {
  uint32_t changed = 0;
  for (size_t i = 0; i < kMaxColumns; ++i) changed |= static_cast<uint32_t>(row[i] != previous[i]) << i;
  protozero::add_varint_to_buffer(&data, changed);
  for (; changed != 0; changed &= changed - 1) {
    const int i = std::countr_zero(changed);
    protozero::add_varint_to_buffer(&data, protozero::encode_zigzag64(static_cast<int64_t>(row[i] - previous[i])));
  }
  previous = row;
}

template <typename Visit>
void decode_rows(std::string_view data, Visit visit) {
  Row row{};
  const char* const end = data.data() + data.size();
  for (const char* next = data.data(); next != end;) {
    uint64_t changed = protozero::decode_varint(&next, end);
    if (changed >> kMaxColumns) throw Damaged("a row has too many columns");
    for (; changed != 0; changed &= changed - 1) {
      row[std::countr_zero(changed)] += protozero::decode_zigzag64(protozero::decode_varint(&next, end));
    }
    visit(row);
  }
}

// SQLite does not notice a changed byte inside a value.
inline int64_t checksum(std::string_view data) {
  uint64_t sum = data.size();
  for (size_t offset = 0; offset < data.size(); offset += 8) {
    uint64_t word = 0;
    std::memcpy(&word, data.data() + offset, std::min<size_t>(8, data.size() - offset));
    sum = std::rotl((sum ^ word) * 0x9E3779B97F4A7C15, 31);
  }
  return static_cast<int64_t>(sum);
}

// Fills a row from the fields that `columns` names, or the fields from a row.
struct Packer {
  Row row{};
  size_t column = 0;

  void operator()(int64_t value) { row[column++] = std::min<uint64_t>(std::max<int64_t>(value, 0), kMaxQuantity); }
  void operator()(uint32_t value) { row[column++] = value; }
  void operator()(Phase value) { row[column++] = static_cast<uint64_t>(value); }
  void operator()(Arithmetic value) { row[column++] = static_cast<uint64_t>(value); }
  // Rotated so that the 29 zero bits of a value that was a float take no room. NaN survives, as it would not in SQL.
  void operator()(double value) { row[column++] = std::rotr(std::bit_cast<uint64_t>(value), 29); }
  template <typename T>
  void operator()(const std::optional<T>& value) {
    (*this)(value.value_or(T{}));
    row[column - 1] += value.has_value();
  }
};

struct Unpacker {
  const Row& row;
  size_t column = 0;

  static void decode(uint64_t cell, int64_t& value) {
    if (cell > kMaxQuantity) throw Damaged("a value is out of range");
    value = static_cast<int64_t>(cell);
  }
  static void decode(uint64_t cell, uint32_t& value) { value = static_cast<uint32_t>(cell); }
  static void decode(uint64_t cell, Phase& value) {
    value = cell < kPhaseCount ? static_cast<Phase>(cell) : Phase::other;
  }
  static void decode(uint64_t cell, Arithmetic& value) {
    value = static_cast<Arithmetic>(cell < kArithmeticCount ? cell : 0);
  }
  static void decode(uint64_t cell, double& value) { value = std::bit_cast<double>(std::rotl(cell, 29)); }

  template <typename T>
  void operator()(T& value) {
    decode(row[column++], value);
  }
  template <typename T>
  void operator()(std::optional<T>& value) {
    if (const uint64_t cell = row[column++]) decode(cell - 1, value.emplace());
  }
};

template <typename Visit, typename... Fields>
void visit_all(Visit& visit, Fields&... fields) {
  (visit(fields), ...);
}

// The loss is a stream of its own, since on a GPU it arrives after its step.
template <typename Visit>
void columns(Visit& visit, Step& step) {
  visit(step.start_ns);
  for (int64_t& time : step.phase_ns) visit(time);
  visit_all(visit, step.sync_idle_ns, step.transfer_idle_ns, step.restart_ns, step.samples, step.shape, step.waits);
}

struct ProvisionalStep {
  Step step;
  std::optional<double> loss;
};

template <typename Visit>
void columns(Visit& visit, ProvisionalStep& provisional) {
  columns(visit, provisional.step);
  visit(provisional.loss);
}

template <typename Visit>
void columns(Visit& visit, Point& point) {
  visit_all(visit, point.step, point.value);
}

template <typename Visit>
void columns(Visit& visit, Kernel& kernel) {
  visit_all(visit, kernel.start_ns, kernel.duration_ns, kernel.name, kernel.work, kernel.span);
}

template <typename Visit>
void columns(Visit& visit, GpuWork& w) {
  visit_all(visit, w.line, w.layer, w.op, w.kernel, w.phase, w.traits, w.arithmetic, w.launches, w.time_ns, w.calls,
            w.flops, w.bytes);
}

template <typename Visit>
void columns(Visit& visit, GpuIdle& idle) {
  visit_all(visit, idle.line, idle.time_ns);
}

template <typename Visit>
void columns(Visit& visit, HostSpan& span) {
  visit_all(visit, span.start_ns, span.duration_ns, span.depth, span.phase, span.label, span.line);
}

template <typename Visit>
void columns(Visit& visit, GpuStep& s) {
  visit_all(visit, s.time_ns, s.buffers, s.untimed, s.busy_ns, s.starved_ns, s.forward_ns, s.backward_ns,
            s.optimizer_ns);
}

template <typename Visit>
void columns(Visit& visit, MemorySample& s) {
  visit_all(visit, s.time_ns, s.step, s.allocated_bytes, s.reserved_bytes, s.peak_allocated_bytes,
            s.peak_reserved_bytes, s.process_bytes);
}

template <typename Visit>
void columns(Visit& visit, SensorSample& s) {
  visit_all(visit, s.time_ns, s.gpu_busy, s.gpu_process_busy, s.gpu_others_busy, s.gpu_clock_mhz, s.gpu_power_w,
            s.gpu_temperature_c, s.sm_active, s.tensor_active, s.gpu_memory_used_bytes, s.gpu_others_memory_bytes,
            s.throttle, s.cpu_busy, s.process_cpu_cores, s.cpu_power_w, s.process_bytes, s.workers_bytes,
            s.host_memory_used_bytes, s.swap_used_bytes, s.memory_pressure, s.thermal_pressure, s.low_power_mode,
            s.on_battery, s.workers_copied_bytes);
}

template <typename T>
Row pack(T value) {
  Packer packer;
  columns(packer, value);
  return packer.row;
}

template <typename T>
void unpack(const Row& row, T& value) {
  Unpacker unpacker{row};
  columns(unpacker, value);
}

}  // namespace torchpulse::file_format
