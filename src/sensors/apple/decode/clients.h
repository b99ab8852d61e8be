// Each process's share of GPU time, from the driver's clients.
#pragma once

#include <string_view>

#include "sensors/apple/raw.h"
#include "sensors/reading.h"

namespace torchpulse::apple {

// Reads "pid 669, WindowServer".
std::optional<GpuProcess> parse_creator(std::string_view creator);

class ClientTimer {
 public:
  // The processes that have used the GPU, busiest first.
  std::vector<GpuProcess> advance(const std::vector<Client>& clients, int64_t time_ns);

 private:
  using Totals = std::map<std::pair<int, int64_t>, int64_t>;  // nanoseconds, by pid and registry id

  // The driver may book a command buffer's time only at its end, and so more than an interval holds. That excess is
  // given to the next intervals. But queues also overlap, so it is kept only as far as earlier intervals had room.
  struct Ledger {
    double room_ns = 0, excess_ns = 0;

    double share(double booked_ns, double interval_ns);
  };

  std::optional<int64_t> time_since_before(const Totals::value_type& client, int64_t interval_ns) const;

  Totals before_;
  std::map<int, Ledger> ledgers_;  // by pid
  std::optional<int64_t> before_ns_;
};

}  // namespace torchpulse::apple
