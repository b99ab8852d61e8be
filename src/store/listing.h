// A run's line in `torchpulse runs`. It is kept in a small file beside the run's, which is far quicker to read.
#pragma once

#include "base/files.h"
#include "store/run.h"

namespace torchpulse {

constexpr const char* kListingFile = ".torchpulse-listing";

struct Listing {
  std::string name;
  std::vector<std::string> command;
  Status status = Status::running;
  int64_t start_unix_ns = 0, duration_ns = 0;
  std::string device;
  int64_t steps = 0;
  std::optional<double> median_ms, last_loss;
};

// Changes whenever one of a run's files does, and survives copying them.
uint64_t content_stamp(const std::vector<fs::path>& files);

// Nothing if none is kept, or if it was made under another stamp.
std::optional<Listing> kept_listing(const fs::path& folder, uint64_t stamp);

// `stamp` must have been taken before the run was read. Failure is silent, and a running run's listing is not kept.
void keep_listing(const fs::path& folder, uint64_t stamp, const Listing& listing);

}  // namespace torchpulse
