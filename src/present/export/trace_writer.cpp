#include "present/export/trace_writer.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/text.h"

namespace torchpulse::exports {
namespace {

using Message = protozero::pbf_writer;

// Field numbers and values from perfetto_trace.proto.
enum TraceField : uint32_t { kPacket = 1 };
enum PacketField : uint32_t { kTimestamp = 8, kSequence = 10, kTrackEvent = 11, kTrackDescriptor = 60 };
enum TrackField : uint32_t { kUuid = 1, kTrackName = 2, kParent = 5, kCounter = 8, kChildOrder = 11, kRank = 12 };
enum CounterField : uint32_t { kUnitName = 6 };
enum TrackEventField : uint32_t {
  kDetail = 4,
  kType = 9,
  kOnTrack = 11,
  kEventName = 23,
  kCounterValue = 44,
  kFlow = 47
};
enum DetailField : uint32_t { kDetailValue = 5, kDetailName = 10 };
enum TrackEventType : int { kSliceBegin = 1, kSliceEnd = 2, kInstant = 3, kCounterEvent = 4 };
constexpr int kExplicitOrder = 3;

}  // namespace

template <typename Fill>
void TraceWriter::packet(Fill fill) {
  message_.clear();
  {
    Message trace(message_);
    Message packet(trace, kPacket);
    packet.add_uint32(kSequence, 1);
    fill(packet);
  }
  file_.write(message_);
}

template <typename Fill>
void TraceWriter::event(int type, Track track, int64_t time_ns, Fill fill) {
  packet([&](Message& packet) {
    packet.add_uint64(kTimestamp, static_cast<uint64_t>(std::max<int64_t>(time_ns, 0)));
    Message event(packet, kTrackEvent);
    event.add_enum(kType, type);
    event.add_uint64(kOnTrack, track);
    fill(event);
  });
}

TraceWriter::Track TraceWriter::describe(Track parent, std::string_view name, std::optional<std::string_view> unit) {
  const Track track = ++last_track_;
  packet([&](Message& packet) {
    Message descriptor(packet, kTrackDescriptor);
    descriptor.add_uint64(kUuid, track);
    descriptor.add_string(kTrackName, printable(name));
    descriptor.add_int32(kRank, static_cast<int32_t>(track));
    if (parent != 0) descriptor.add_uint64(kParent, parent);
    if (parent == 0) descriptor.add_enum(kChildOrder, kExplicitOrder);
    if (unit) Message(descriptor, kCounter).add_string(kUnitName, std::string(*unit));
  });
  return track;
}

TraceWriter::Track TraceWriter::group(std::string_view name) { return describe(0, name, std::nullopt); }

TraceWriter::Track TraceWriter::track(Track parent, std::string_view name) {
  return describe(parent, name, std::nullopt);
}

TraceWriter::Track TraceWriter::counter(Track parent, std::string_view name, std::string_view unit) {
  return describe(parent, name, unit);
}

void TraceWriter::begin(Track track, int64_t time_ns, std::string_view name, Details details) {
  event(kSliceBegin, track, time_ns, [&](Message& event) {
    event.add_string(kEventName, printable(name));
    for (const auto& [key, number] : details) {
      Message detail(event, kDetail);
      detail.add_string(kDetailName, key);
      detail.add_double(kDetailValue, number);
    }
  });
}

void TraceWriter::end(Track track, int64_t time_ns) {
  event(kSliceEnd, track, time_ns, [](Message&) {});
}

void TraceWriter::slice(Track track, int64_t start_ns, int64_t duration_ns, std::string_view name, Details details) {
  begin(track, start_ns, name, details);
  end(track, start_ns + duration_ns);
}

void TraceWriter::linked_slice(Track track, int64_t start_ns, int64_t duration_ns, std::string_view name,
                               std::span<const uint64_t> flows) {
  event(kSliceBegin, track, start_ns, [&](Message& event) {
    event.add_string(kEventName, printable(name));
    for (const uint64_t flow : flows) event.add_fixed64(kFlow, flow);
  });
  end(track, start_ns + duration_ns);
}

void TraceWriter::instant(Track track, int64_t time_ns, std::string_view name) {
  event(kInstant, track, time_ns, [&](Message& event) { event.add_string(kEventName, printable(name)); });
}

void TraceWriter::value(Track counter, int64_t time_ns, double value) {
  event(kCounterEvent, counter, time_ns, [&](Message& event) { event.add_double(kCounterValue, value); });
}

}  // namespace torchpulse::exports
