// Perfetto's own protobuf format: tracks, with slices, instants and counter values on them.
#pragma once

#include <initializer_list>
#include <span>

#include "present/export/buffered_file.h"

namespace torchpulse::exports {

class TraceWriter {
 public:
  using Track = uint64_t;
  using Details = std::initializer_list<std::pair<const char*, double>>;

  explicit TraceWriter(const fs::path& path) : file_(path) {}

  // A parent shows its tracks in the order in which they were added.
  Track group(std::string_view name);
  Track track(Track parent, std::string_view name);
  Track counter(Track parent, std::string_view name, std::string_view unit);

  // Slices of one track nest: end() closes the latest that is open.
  void begin(Track track, int64_t time_ns, std::string_view name, Details details = {});
  void end(Track track, int64_t time_ns);
  void slice(Track track, int64_t start_ns, int64_t duration_ns, std::string_view name, Details details = {});
  // An arrow leads from a slice to the next one that has the same flow.
  void linked_slice(Track track, int64_t start_ns, int64_t duration_ns, std::string_view name,
                    std::span<const uint64_t> flows);
  uint64_t new_flow() { return ++last_flow_; }
  void instant(Track track, int64_t time_ns, std::string_view name);
  void value(Track counter, int64_t time_ns, double value);

  void commit() { file_.commit(); }

 private:
  template <typename Fill>
  void packet(Fill fill);
  template <typename Fill>
  void event(int type, Track track, int64_t time_ns, Fill fill);
  Track describe(Track parent, std::string_view name, std::optional<std::string_view> unit);

  BufferedFile file_;
  std::string message_;
  Track last_track_ = 0;
  uint64_t last_flow_ = 0;
};

}  // namespace torchpulse::exports
