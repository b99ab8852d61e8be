#include <utility>

#include "sensors/apple/decode/decoder.h"

namespace torchpulse::apple {
namespace {

// Anonymous, wired and compressed memory: file pages and purgeable ones are free for the asking.
std::optional<int64_t> used_memory_bytes(const Counters& kernel) {
  static const std::map<std::string, int> kSigns = {
      {"active_count", 1},          {"inactive_count", 1},   {"speculative_count", 1},   {"wire_count", 1},
      {"compressor_page_count", 1}, {"purgeable_count", -1}, {"external_page_count", -1}};
  int64_t pages = 0;
  for (const auto& [name, sign] : kSigns) {
    const std::optional<int64_t> count = lookup(kernel, name);
    if (!count) return std::nullopt;
    pages += sign * int64_t{static_cast<uint32_t>(*count)};
  }
  const int64_t page_bytes = lookup(kernel, "vm_kernel_page_size").value_or(0);
  return page_bytes > 0 && page_bytes <= 1 << 20 ? std::optional(pages * page_bytes) : std::nullopt;
}

Maybe<std::string> memory_pressure(const Counters& kernel) {
  static const std::map<int64_t, std::string> kLevels = {{1, "normal"}, {2, "warning"}, {4, "critical"}};
  const auto level = kLevels.find(lookup(kernel, "kern.memorystatus_vm_pressure_level").value_or(0));
  return level == kLevels.end() ? Absent{"macOS gives no known level of memory pressure"} : Maybe(level->second);
}

}  // namespace

Maybe<double> HostDecoder::cpu_busy(const Counters& kernel) {
  const auto has_ticks = [](const Counters& counters) {
    return counters.contains("cpu_busy_ticks") && counters.contains("cpu_idle_ticks");
  };
  if (!has_ticks(kernel)) return Absent{"macOS does not give the CPU's times"};
  const Counters before = std::exchange(before_, kernel);
  if (!has_ticks(before)) return kNeedsTwoSamples;
  // The kernel counts in 32 bits, which wrap.
  const auto since = [&](const char* name) -> double {
    return static_cast<uint32_t>(kernel.at(name)) - static_cast<uint32_t>(before.at(name));
  };
  const double busy = since("cpu_busy_ticks"), total = busy + since("cpu_idle_ticks");
  return total > 0 ? Maybe(busy / total) : Absent{"the CPU's times have not moved since the sample before"};
}

void HostDecoder::decode(const StaticInfo& facts, const Sample& sample, Reading& reading) {
  const Filler fill(sample, reading);
  HostReading& host = reading.host;
  host.cpu_name = facts.chip;
  fill.set("host.cpu_cores", host.cpu_cores, plausible_cores(lookup(facts.sysctl, "hw.ncpu"), "the CPU's core count"),
           "sysctl");
  fill.set("host.cpu_busy", host.cpu_busy, cpu_busy(sample.kernel), "kernel");
  fill.set("host.memory_total_bytes", host.memory_total_bytes,
           plausible_bytes(lookup(facts.sysctl, "hw.memsize"), 1, "the size of the memory"), "sysctl");
  fill.set("host.memory_used_bytes", host.memory_used_bytes,
           plausible_bytes(used_memory_bytes(sample.kernel), 1, "the memory in use"), "kernel");
  fill.set("host.swap_used_bytes", host.swap_used_bytes,
           plausible_bytes(lookup(sample.kernel, "xsu_used"), 0, "the swap in use"), "kernel");
  fill.set("host.memory_pressure", host.memory_pressure, memory_pressure(sample.kernel), "kernel");
}

}  // namespace torchpulse::apple
