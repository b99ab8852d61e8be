#include "sensors/apple/snapshot.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "sensors/apple/decode/clients.h"

namespace torchpulse::apple {
namespace {

// A value that knows its place in the document, so that an error can name it.
class Field {
 public:
  Field(const Json* json, std::string path)
      : json_(json && !json->is_null() ? json : nullptr), path_(std::move(path)) {}

  explicit operator bool() const { return json_ != nullptr; }
  bool is_text() const { return json_ && json_->is_string(); }
  bool is_integer() const { return json_ && json_->is_number_integer(); }

  [[noreturn]] void reject(std::string_view wanted) const {
    throw Error(fmt::format("{} must be {}", path_.empty() ? "the top level" : path_, wanted));
  }

  const Field& required() const {
    if (!json_) throw Error(path_ + " is missing");
    return *this;
  }

  Field operator[](const std::string& key) const {
    if (json_ && !json_->is_object()) reject("an object");
    return {json_ && json_->contains(key) ? &json_->at(key) : nullptr, path_to(key)};
  }

  std::vector<std::pair<std::string, Field>> members() const {
    if (!json_) return {};
    if (!json_->is_object()) reject("an object");
    std::vector<std::pair<std::string, Field>> members;
    for (auto member = json_->begin(); member != json_->end(); ++member) {
      if (!member->is_null()) members.emplace_back(member.key(), Field(&*member, path_to(member.key())));
    }
    return members;
  }

  std::vector<Field> items() const {
    if (!json_) return {};
    if (!json_->is_array()) reject("an array");
    std::vector<Field> items;
    for (const Json& item : *json_) items.emplace_back(&item, fmt::format("{}[{}]", path_, items.size()));
    return items;
  }

  std::string text() const {
    if (json_ && !is_text()) reject("a string");
    return json_ ? json_->get<std::string>() : "";
  }

  std::optional<double> number() const {
    if (json_ && !json_->is_number()) reject("a number");
    return json_ ? std::optional(json_->get<double>()) : std::nullopt;
  }

  // A value from 2^63 on comes out negative, as it does from IOKit, and the decoders drop it.
  std::optional<int64_t> integer() const {
    if (!json_) return std::nullopt;
    if (is_integer()) return json_->get<int64_t>();
    const double value = json_->is_number() ? json_->get<double>() : 0.5;
    if (value != std::trunc(value) || std::abs(value) >= 0x1p63) reject("a 64-bit integer");
    return static_cast<int64_t>(value);
  }

  int64_t time_ns() const {
    const int64_t time = *required().integer();
    if (time < 0) reject("from 0 to 2^63 - 1");
    return time;
  }

  Bytes bytes() const {
    const std::string hex = text();
    Bytes bytes((hex.size() + 1) / 2);
    for (size_t i = 0; i < bytes.size(); ++i) {
      const char* pair = hex.c_str() + 2 * i;
      if (std::from_chars(pair, pair + 2, bytes[i], 16).ptr != pair + 2) reject("pairs of hexadecimal digits");
    }
    return bytes;
  }

 private:
  std::string path_to(const std::string& key) const {
    constexpr size_t kLongestKey = 80;
    return (path_.empty() ? "" : path_ + '.') + key.substr(0, kLongestKey);
  }

  const Json* json_;
  std::string path_;
};

void add_counters(const Field& object, Counters& counters) {
  for (const auto& [name, value] : object.members()) counters[name] = *value.integer();
}

// The sysctl command prints numbers as text, and so a snapshot may too.
std::optional<int64_t> sysctl_number(const Field& value) {
  if (!value.is_text()) return value.is_integer() ? value.integer() : std::nullopt;
  const std::string text = value.text();
  int64_t number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  return failure == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

void add_facts(const Field& top, StaticInfo& facts) {
  if (const Field chip = top["sysctl"]["machdep.cpu.brand_string"]) facts.chip = chip.text();
  for (const auto& [name, value] : top["sysctl"].members()) {
    if (const auto number = sysctl_number(value)) facts.sysctl[name] = *number;
  }
  for (const auto& [name, table] : top["pmgr"].members()) facts.pmgr[name] = table.bytes();
  if (const Field limit = top["metal"]["recommendedMaxWorkingSetSize"]) facts.metal_working_set_bytes = limit.integer();
}

Accelerator parse_accelerator(const Field& field) {
  const Field statistics = field["PerformanceStatistics"];
  return {.model = field["model"].text(),
          .cores = field["gpu-core-count"].integer(),
          .utilization_percent = statistics["Device Utilization %"].number(),
          .in_use_bytes = statistics["In use system memory"].integer(),
          .allocated_bytes = statistics["Alloc system memory"].integer()};
}

Client parse_client(const Field& field) {
  Client client{.id = field["id"].integer(), .creator = field["IOUserClientCreator"].text()};
  for (const Field& queue : field["AppUsage"].items()) {
    if (const auto time = queue["accumulatedGPUTime"].integer()) client.queue_times_ns.push_back(*time);
  }
  return client;
}

Channel parse_channel(const Field& field) {
  Channel channel{.group = field["group"].text(),
                  .subgroup = field["subgroup"].text(),
                  .name = field["name"].text(),
                  .unit = field["unit"].text(),
                  .value = field["value"].integer(),
                  .published_ticks = field["published_ticks"].integer()};
  for (const Field& state : field["states"].items()) {
    const std::vector<Field> pair = state.items();
    if (pair.size() != 2) state.reject("a pair of a name and a residency");
    channel.states.push_back({pair[0].text(), *pair[1].required().integer()});
  }
  return channel;
}

void add_parts(const Field& field, Sample& sample) {
  if (field["accelerator"]) sample.accelerator = parse_accelerator(field["accelerator"]);
  for (const Field& client : field["clients"].items()) sample.clients.push_back(parse_client(client));
  for (const Field& channel : field["ioreport"].items()) sample.ioreport.push_back(parse_channel(channel));
  for (const Field& key : field["smc"].items()) {
    sample.smc.push_back({key["key"].text(), key["type"].text(), key["bytes"].bytes()});
  }
  for (const Field& hid : field["hid"].items()) sample.hid.push_back({hid["Product"].text(), hid["value"].number()});
  add_counters(field["notify"], sample.notify);
  add_counters(field["kernel"], sample.kernel);
  if (field["power_source"]) sample.power_source = field["power_source"].text();
  for (const auto& [part, time] : field["read_ns"].members()) sample.read_ns[part] = time.time_ns();
  for (const auto& [part, problem] : field["problems"].members()) sample.problems[part] = problem.text();
}

}  // namespace

Snapshot parse_snapshot(const Json& document) {
  const Field top(&document, "");
  if (top["schema"].required().integer() != 1) top["schema"].reject("1, the only one that this version knows");
  if (top["platform"].required().text() != "apple") top["platform"].reject("\"apple\"");
  const std::vector<Field> samples = top["samples"].required().items();
  if (samples.empty() || samples.size() > kMaxSnapshotSamples) {
    top["samples"].reject(fmt::format("an array of 1 to {} samples", kMaxSnapshotSamples));
  }
  Snapshot snapshot;
  add_facts(top, snapshot.facts);
  for (const Field& field : samples) {
    Sample sample{.time_ns = field["time_ns"].time_ns()};
    if (!snapshot.samples.empty() && sample.time_ns <= snapshot.samples.back().time_ns) {
      field["time_ns"].reject("later than that of the sample before");
    }
    add_parts(field, sample);
    snapshot.samples.push_back(std::move(sample));
  }
  return snapshot;
}

void parse_facts(const Json& object, StaticInfo& facts) { add_facts({&object, ""}, facts); }

void parse_parts(const Json& object, Sample& sample) { add_parts({&object, ""}, sample); }

void anonymise(Json& sample) {
  if (!sample.contains("clients")) return;
  for (Json& client : sample["clients"]) {
    Json& text = client["IOUserClientCreator"];
    const std::optional<GpuProcess> creator = parse_creator(text.is_string() ? text.get<std::string>() : "");
    if (!creator) {
      text = nullptr;
      continue;
    }
    const std::string& name = creator->name;
    const bool python = name.starts_with("python") || name.starts_with("Python");
    text = fmt::format("pid {}, {}", creator->pid, name == "WindowServer" ? name : python ? "python" : "process");
  }
}

std::string to_hex(std::span<const uint8_t> bytes) {
  std::string hex;
  for (const uint8_t byte : bytes) hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return hex;
}

}  // namespace torchpulse::apple
