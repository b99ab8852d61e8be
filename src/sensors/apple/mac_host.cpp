#include "sensors/apple/mac_host.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "base/json.h"
#include "sensors/apple/decode/decoder.h"
#include "sensors/apple/fetch/kernel.h"
#include "sensors/apple/fetch/parts.h"
#include "sensors/apple/snapshot.h"

namespace torchpulse::apple {
namespace {

class MacHost : public Source {
 public:
  void read(Reading& reading) override {
    Sample sample;
    try {
      if (!kernel_) {
        parse_facts({{"sysctl", open_sysctl(Scope::decoded)->read()}}, facts_);
        kernel_ = open_kernel(Scope::decoded);
      }
      parse_parts({{"kernel", kernel_->read()}}, sample);
    } catch (const std::exception& error) {
      sample.problems = {{"sysctl", error.what()}, {"kernel", error.what()}};
    }
    decoder_.decode(facts_, sample, reading);
  }

 private:
  StaticInfo facts_;
  std::unique_ptr<Fetcher> kernel_;
  HostDecoder decoder_;
};

std::optional<ResourceUsage> usage_of(const KernelCalls& kernel, int pid) {
  ResourceUsage usage{};
  // Despite its type, the argument is the address of the struct.
  const bool found = pid > 0 && kernel.proc_pid_rusage(pid, kRusageInfoV4, reinterpret_cast<void**>(&usage)) == 0;
  return found && usage.ri_proc_exit_abstime == 0 ? std::optional(usage) : std::nullopt;
}

std::vector<int> descendants_of(const KernelCalls& kernel, int pid) {
  constexpr size_t kMostProcesses = 4096;
  std::vector<int> family = {pid}, children(kMostProcesses);
  for (size_t i = 0; i < family.size() && family.size() < kMostProcesses; ++i) {
    const int bytes = kernel.proc_listpids(kProcPpidOnly, static_cast<uint32_t>(family[i]), children.data(),
                                           kMostProcesses * sizeof(int));
    const size_t count = std::min(static_cast<size_t>(std::max(bytes, 0)) / sizeof(int), kMostProcesses);
    for (const int child : std::span(children).first(count)) {
      // Under torchpulse.record() this process is the script's child, and no worker.
      if (child > 0 && child != getpid()) family.push_back(child);
    }
  }
  return {family.begin() + 1, family.end()};
}

std::optional<ProcessReading> read_family(const KernelCalls& kernel, int pid) {
  const std::optional<ResourceUsage> usage = usage_of(kernel, pid);
  if (!usage) return std::nullopt;
  // Not mach_timebase_info, which says under Rosetta that a tick is a nanosecond.
  const double ns_per_tick = kSecond / ticks_per_second(kernel.sysctl_number("hw.tbfrequency"));
  ProcessReading process{
      .memory_bytes = static_cast<int64_t>(usage->ri_phys_footprint),
      .peak_memory_bytes = static_cast<int64_t>(usage->ri_lifetime_max_phys_footprint),
      .cpu_time_ns = std::llround(static_cast<double>(usage->ri_user_time + usage->ri_system_time) * ns_per_tick),
      .descendants = descendants_of(kernel, pid)};
  for (const int descendant : process.descendants) {
    if (const auto worker = usage_of(kernel, descendant)) {
      process.workers_memory_bytes += static_cast<int64_t>(worker->ri_phys_footprint);
    }
  }
  return process;
}

}  // namespace

std::unique_ptr<Source> open_mac_host() { return std::make_unique<MacHost>(); }

std::optional<ProcessReading> read_mac_process(int pid) {
  try {
    static const KernelCalls kernel;
    return read_family(kernel, pid);
  } catch (const Unavailable&) {
    return std::nullopt;
  }
}

}  // namespace torchpulse::apple
