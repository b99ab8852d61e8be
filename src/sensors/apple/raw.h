// What macOS said, undecoded: the typed form of a snapshot. Counters are cumulative, and anything may be missing.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace torchpulse::apple {

using Bytes = std::vector<uint8_t>;

// What does not change while the machine runs.
struct StaticInfo {
  std::string chip;
  std::map<std::string, int64_t> sysctl;
  std::map<std::string, Bytes> pmgr;
  std::optional<int64_t> metal_working_set_bytes;
};

struct Accelerator {
  std::string model;
  std::optional<int64_t> cores;
  std::optional<double> utilization_percent;
  std::optional<int64_t> in_use_bytes;
  std::optional<int64_t> allocated_bytes;
};

// One connection of a process to the GPU's driver.
struct Client {
  std::optional<int64_t> id;
  std::string creator;
  std::vector<int64_t> queue_times_ns;
};

struct StateResidency {
  std::string name;
  int64_t residency = 0;
};

struct Channel {
  std::string group, subgroup, name, unit;
  std::optional<int64_t> value;
  std::optional<int64_t> published_ticks;
  std::vector<StateResidency> states;
};

struct SmcKey {
  std::string key, type;
  Bytes bytes;
};

struct HidSensor {
  std::string name;
  std::optional<double> celsius;
};

// The kernel's public counters, under the names of its own structs and sysctls.
using Counters = std::map<std::string, int64_t>;

struct Sample {
  int64_t time_ns = 0;
  Accelerator accelerator;
  std::vector<Client> clients;
  std::vector<Channel> ioreport;
  std::vector<SmcKey> smc;
  std::vector<HidSensor> hid;
  Counters notify;
  Counters kernel;
  std::string power_source;
  std::map<std::string, int64_t> read_ns;       // by part, where it was read at another time than time_ns
  std::map<std::string, std::string> problems;  // by part: why it is missing

  int64_t time_of(const std::string& part) const { return read_ns.contains(part) ? read_ns.at(part) : time_ns; }
};

inline std::optional<int64_t> lookup(const Counters& counters, const std::string& name) {
  const auto found = counters.find(name);
  return found == counters.end() ? std::nullopt : std::optional(found->second);
}

// From the sysctl hw.tbfrequency, which is 24 MHz on every chip so far.
inline double ticks_per_second(std::optional<int64_t> frequency) {
  return frequency > 0 ? static_cast<double>(*frequency) : 24e6;
}

}  // namespace torchpulse::apple
