#include "sensors/apple/decode/residency.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "sensors/apple/decode/channels.h"

namespace torchpulse::apple {
namespace {

bool is_idle(const StateResidency& state) {
  return state.name == "OFF" || state.name == "IDLE" || state.name == "DOWN";
}

bool is_uncapped(const StateResidency& state) { return state.name == "NO_CLTM"; }

double share_outside(const std::vector<StateResidency>& spent, bool (*excluded)(const StateResidency&)) {
  double total = 0, outside = 0;
  for (const StateResidency& state : spent) {
    total += static_cast<double>(state.residency);
    if (!excluded(state)) outside += static_cast<double>(state.residency);
  }
  return outside / total;
}

// P3 is the third active state. A state with another kind of name goes by its position.
size_t state_number(const std::string& name, size_t position) {
  if (!name.starts_with('P')) return position;
  size_t number = position;
  const char* end = name.data() + name.size();
  return std::from_chars(name.data() + 1, end, number).ptr == end ? number : position;
}

}  // namespace

std::vector<double> decode_clock_table(const Bytes& table) {
  constexpr size_t kEntryBytes = 8;  // a frequency and a voltage
  if (table.size() % kEntryBytes != 0) return {};
  std::vector<double> clocks;
  for (size_t at = 0; at < table.size(); at += kEntryBytes) {
    uint32_t frequency = 0;
    std::memcpy(&frequency, &table[at], sizeof frequency);
    if (frequency == 0 && at == 0) continue;  // stands for OFF
    if (frequency == 0) break;                // the next table starts
    // Hz or kHz, whatever the chip. Periods and other tables come out too small.
    const double mhz = frequency >= 100'000'000 ? frequency / 1e6 : frequency / 1e3;
    if (mhz < 100 || mhz > 10'000) return {};
    clocks.push_back(mhz);
  }
  return clocks;
}

std::vector<double> gpu_clocks(const StaticInfo& facts) {
  for (const char* name : {"voltage-states9", "voltage-states9-sram", "perf-states"}) {
    if (!facts.pmgr.contains(name)) continue;
    if (std::vector<double> clocks = decode_clock_table(facts.pmgr.at(name)); !clocks.empty()) return clocks;
  }
  return {};
}

Maybe<std::vector<StateResidency>> StateTimer::advance(const std::vector<Channel>& channels) {
  std::vector<StateResidency> spent;
  for (const Channel& channel : channels) {
    if (is_gpu_channel(channel, channel_)) spent.insert(spent.end(), channel.states.begin(), channel.states.end());
  }
  if (spent.empty()) return Absent{std::string("IOReport has no channel ") + channel_};
  if (std::any_of(spent.begin(), spent.end(), [](const StateResidency& state) { return state.residency < 0; })) {
    return Absent{"IOReport marks the state times as invalid"};
  }
  const std::vector<StateResidency> before = std::exchange(before_, spent);
  if (before.size() != spent.size()) return kNeedsTwoSamples;
  bool moved = false;
  for (size_t i = 0; i < spent.size(); ++i) {
    spent[i].residency -= before[i].residency;
    if (spent[i].residency < 0 || spent[i].name != before[i].name) return Absent{"the state times were reset"};
    moved = moved || spent[i].residency > 0;
  }
  if (!moved) return Absent{"the state times have stalled"};
  return spent;
}

Maybe<double> busy_share(const std::vector<StateResidency>& spent) {
  if (std::none_of(spent.begin(), spent.end(), is_idle)) return Absent{"the GPU has no known idle state"};
  return share_outside(spent, is_idle);
}

Maybe<double> active_clock_mhz(const std::vector<StateResidency>& spent, const std::vector<double>& clocks) {
  double active = 0, weighted = 0;
  size_t position = 0;
  for (const StateResidency& state : spent) {
    position = is_idle(state) ? 0 : position + 1;
    if (is_idle(state) || state.residency == 0) continue;
    const size_t number = state_number(state.name, position);
    if (number < 1 || number > clocks.size()) return Absent{"the GPU was in a state that its clock table lacks"};
    active += static_cast<double>(state.residency);
    weighted += static_cast<double>(state.residency) * clocks[number - 1];
  }
  if (active == 0) return Absent{"the GPU was idle"};
  return weighted / active;
}

Maybe<Throttle> heat_cap(const std::vector<StateResidency>& spent) {
  constexpr double kNoticeableShare = 0.1;
  if (std::none_of(spent.begin(), spent.end(), is_uncapped)) return Absent{"the heat cap's states have unknown names"};
  const double capped =
      share_outside(spent, [](const StateResidency& state) { return is_uncapped(state) || is_idle(state); });
  return Throttle{.heat = capped > kNoticeableShare};
}

}  // namespace torchpulse::apple
