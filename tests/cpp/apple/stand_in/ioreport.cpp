#include <cmath>
#include <cstring>

#include "apple/stand_in/activity.h"
#include "apple/stand_in/objects.h"

namespace stand_in {
namespace {

struct Counter {
  const char *group, *subgroup, *name, *unit;
  double per_second;
  std::vector<std::pair<const char*, double>> states;  // name, and share of the busy time; the first has the idle time
  double per_busy_second = 0;
};

const std::vector<Counter> kCounters = {
    {"GPU Stats",
     "GPU Performance States",
     "GPUPH",
     "24Mticks",
     0,
     {{"OFF", 0}, {"P1", 1. / 3}, {"P2", 0}, {"P3", 2. / 3}}},
    {"Energy Model", nullptr, "GPU Energy", "nJ", 0.3e9, {}, 15.6e9},
    {"Energy Model", nullptr, "CPU Energy", "mJ ", 5e3},
    {"Energy Model", nullptr, "ANE0", "mJ", 0},
    {"Energy Model", nullptr, "DRAM0", "mJ", 2e3},
    {"Energy Model", nullptr, "PCPU0_SRAM", "mJ", 1e3},
    {"AMC Stats", "Perf Counters", "GFX DCS RD", "B", 1e9, {}, 52e9},
    {"Wi-Fi", "Home of Alex", "Packets", "", 10},
};

// A channel is a dictionary, whose `number` is its place in kCounters.
Object* make_channel(size_t index) {
  const Counter& counter = kCounters[index];
  Object* channel =
      dictionary({{"g", string(counter.group)}, {"n", string(counter.name)}, {"u", string(counter.unit)}});
  if (counter.subgroup) channel->items.insert(channel->items.end(), {string("s"), string(counter.subgroup)});
  std::vector<Object*> names;
  for (const auto& state : counter.states) names.push_back(string(state.first));
  channel->items.insert(channel->items.end(), {string("states"), array(names)});
  channel->number = static_cast<int64_t>(index);
  return channel;
}

Object* make_sample(Object* listed) {
  std::string element(64, '\0');
  const double time = seconds();
  const int64_t ticks = std::llround(time * 24e6);
  std::memcpy(&element[24], &ticks, sizeof ticks);
  Object* sample = dictionary({{"RawElements", make(Kind::data, element, ticks)},
                               {"busy", number(std::llround(gpu_busy_seconds(time) * 24e6))}});
  for (Object* item : listed->items) sample->items.push_back(retain(item));
  sample->number = listed->number;
  return sample;
}

const Counter& counter_of(const Object* channel) { return kCounters.at(static_cast<size_t>(channel->number)); }

double ticks_of(const Object* sample) { return static_cast<double>(member(sample, "RawElements")->number); }
double busy_ticks_of(const Object* sample) { return static_cast<double>(member(sample, "busy")->number); }

Object* channel_text(const char* function, Object* channel, const char* key) {
  if (Object * result; lookup_fails(function, result)) return result;
  return is(channel, Kind::dictionary, function) ? member(channel, key) : nullptr;
}

bool answers(const char* function, Object* channel) {
  return !fails(function) && is(channel, Kind::dictionary, function);
}

}  // namespace

extern "C" {

Object* IOReportCopyAllChannels(uint64_t, uint64_t) {
  if (Object * result; creation_fails(__func__, result)) return result;
  std::vector<Object*> channels;
  for (size_t i = quirk("vm") ? kCounters.size() - 1 : 0; i < kCounters.size(); ++i)
    channels.push_back(make_channel(i));
  return dictionary({{"IOReportChannels", array(channels)}});
}

Object* IOReportCreateSubscription(void*, Object* wanted, Object** granted, uint64_t, Object*) {
  if (Object * result; creation_fails(__func__, result)) return result;
  if (!is(wanted, Kind::dictionary, __func__)) return nullptr;
  if (!wanted->is_mutable) misuse("a subscription to an immutable list");
  Object* channels = member(wanted, "IOReportChannels");
  for (const Object* channel : channels->items) {
    if (quirk("refuses-bandwidth") && member(channel, "g")->text == "AMC Stats") return nullptr;
  }
  *granted = dictionary({{"IOReportChannels", retain(channels)}});
  return make(Kind::opaque, "subscription");
}

Object* IOReportCreateSamples(Object* subscription, Object* channels, Object*) {
  autorelease();
  if (Object * result; creation_fails(__func__, result)) return result;
  if (!is_opaque(subscription, "subscription", __func__) || !is(channels, Kind::dictionary, __func__)) return nullptr;
  std::vector<Object*> samples;
  for (Object* channel : member(channels, "IOReportChannels")->items) samples.push_back(make_sample(channel));
  return dictionary({{"IOReportChannels", array(samples)}});
}

Object* IOReportChannelGetGroup(Object* channel) { return channel_text(__func__, channel, "g"); }
Object* IOReportChannelGetSubGroup(Object* channel) { return channel_text(__func__, channel, "s"); }
Object* IOReportChannelGetChannelName(Object* channel) { return channel_text(__func__, channel, "n"); }
Object* IOReportChannelGetUnitLabel(Object* channel) { return channel_text(__func__, channel, "u"); }

uint8_t IOReportChannelGetFormat(Object* channel) {
  return !answers(__func__, channel) ? 0 : counter_of(channel).states.empty() ? 1 : 2;
}

int64_t IOReportSimpleGetIntegerValue(Object* sample, intptr_t) {
  if (!answers(__func__, sample)) return INT64_MIN;
  if (!counter_of(sample).states.empty()) misuse("the simple getter on a state channel");
  const Counter& counter = counter_of(sample);
  return std::llround((counter.per_second * ticks_of(sample) + counter.per_busy_second * busy_ticks_of(sample)) / 24e6);
}

int32_t IOReportStateGetCount(Object* sample) {
  return answers(__func__, sample) ? static_cast<int32_t>(counter_of(sample).states.size()) : -1;
}

Object* IOReportStateGetNameForIndex(Object* sample, int32_t index) {
  Object* names = channel_text(__func__, sample, "states");
  return names && names->kind == Kind::array ? names->items.at(static_cast<size_t>(index)) : names;
}

int64_t IOReportStateGetResidency(Object* sample, int32_t index) {
  if (!answers(__func__, sample)) return INT64_MIN;
  if (index == 0) return std::llround(ticks_of(sample) - busy_ticks_of(sample));
  return std::llround(counter_of(sample).states.at(static_cast<size_t>(index)).second * busy_ticks_of(sample));
}

}  // extern "C"
}  // namespace stand_in
