// Builds snapshots, and replays them from a file as a user would.
#pragma once

#include <algorithm>

#include "base/clock.h"
#include "base/json.h"
#include "sensors/apple/apple.h"
#include "sensors/apple/snapshot.h"

namespace torchpulse::apple {

// Samples without a time_ns are a second apart.
inline Json snapshot_of(std::vector<Json> samples) {
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!samples[i].contains("time_ns")) samples[i]["time_ns"] = static_cast<int64_t>(i) * kSecond;
  }
  return {{"schema", 1}, {"platform", "apple"}, {"samples", samples}};
}

inline std::vector<Reading> replay_text(const std::string& text) {
  static const TemporaryFolder folder;
  write_file(folder.path() / "snapshot.json", text);
  return replay_snapshot(folder.path() / "snapshot.json");
}

inline std::vector<Reading> replay(const Json& snapshot) { return replay_text(dump_json(snapshot)); }

inline std::string reason(const Reading& reading, const std::string& name) {
  for (const Absence& absence : reading.absent) {
    if (absence.reading == name) return absence.reason;
  }
  return "";
}

inline Json energy(const std::string& name, const std::string& unit, int64_t value, std::optional<int64_t> ticks = {}) {
  return {{"group", "Energy Model"}, {"name", name}, {"unit", unit}, {"value", value}, {"published_ticks", ticks}};
}

inline Json residency(const std::vector<StateResidency>& states, const std::string& name = "GPUPH") {
  Json pairs = Json::array();
  for (const StateResidency& state : states) pairs.push_back(Json::array({state.name, state.residency}));
  return {{"group", "GPU Stats"}, {"name", name}, {"unit", "24Mticks"}, {"states", pairs}};
}

inline Json ioreport(const std::vector<Json>& channels) { return {{"ioreport", channels}}; }

template <typename Word>
std::string hex_of(const std::vector<Word>& words) {
  Bytes bytes(words.size() * sizeof(Word));
  std::copy_n(reinterpret_cast<const uint8_t*>(words.data()), bytes.size(), bytes.begin());
  return to_hex(bytes);
}

inline std::string clock_table(const std::vector<uint32_t>& frequencies) {
  std::vector<uint32_t> pairs;
  for (const uint32_t frequency : frequencies) pairs.insert(pairs.end(), {frequency, 800});
  return hex_of(pairs);
}

// The reading of one interval, from counters that start at 1000 and rise by what `channels` hold.
inline Reading after(const std::vector<Json>& channels, const Json& pmgr = {}, int64_t interval_ns = kSecond) {
  std::vector<Json> first = channels, second = channels;
  const auto shift = [](Json& start, Json& end) {
    start = 1000;
    end = end.get<int64_t>() + 1000;
  };
  for (size_t i = 0; i < channels.size(); ++i) {
    if (channels[i].contains("value")) shift(first[i]["value"], second[i]["value"]);
    for (size_t j = 0; j < channels[i].value("states", Json::array()).size(); ++j) {
      shift(first[i]["states"][j][1], second[i]["states"][j][1]);
    }
  }
  Json snapshot = snapshot_of({ioreport(first), ioreport(second)});
  snapshot["samples"][1]["time_ns"] = interval_ns;
  snapshot["pmgr"] = pmgr;
  return replay(snapshot).back();
}

}  // namespace torchpulse::apple
