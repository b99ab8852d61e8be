#include "sensors/apple/decode/clients.h"

#include <algorithm>
#include <charconv>

#include "base/clock.h"

namespace torchpulse::apple {
namespace {

// A long command buffer may be booked at its end, so more than the interval can be true; an hour more cannot.
constexpr int64_t kMostExcessNs = 3600 * kSecond;

struct Usage {
  std::string name;
  double time_ns = 0;
  bool used = false;
  bool incomplete = false;
};

// Negative once an invalid time or an overflow is part of it.
int64_t add_time(int64_t total, int64_t time) {
  return total < 0 || time < 0 || time > INT64_MAX - total ? -1 : total + time;
}

}  // namespace

std::optional<GpuProcess> parse_creator(std::string_view creator) {
  if (!creator.starts_with("pid ")) return std::nullopt;
  GpuProcess process;
  const char* end = creator.data() + creator.size();
  const auto [rest, failure] = std::from_chars(creator.data() + 4, end, process.pid);
  if (failure != std::errc() || process.pid < 0) return std::nullopt;
  const std::string_view name(rest, static_cast<size_t>(end - rest));
  if (name.starts_with(", ")) process.name = name.substr(2);
  return process;
}

double ClientTimer::Ledger::share(double booked_ns, double interval_ns) {
  room_ns += interval_ns;
  const double accepted_ns = std::min(booked_ns, room_ns);
  // What is still to be booked began no earlier than one such booking ago.
  if (booked_ns > 0) room_ns = std::min(room_ns - accepted_ns, accepted_ns);
  const double shown_ns = std::min(excess_ns + accepted_ns, interval_ns);
  excess_ns += accepted_ns - shown_ns;
  return shown_ns / interval_ns;
}

std::optional<int64_t> ClientTimer::time_since_before(const Totals::value_type& client, int64_t interval_ns) const {
  const int64_t total = client.second;
  if (total < 0) return std::nullopt;
  const auto before = before_.find(client.first);
  // All the time of a new client lies in this interval. One with more than that was only missed before.
  if (before == before_.end()) return total <= interval_ns ? std::optional(total) : std::nullopt;
  // A total falls when a command queue is freed.
  if (before->second < 0 || total < before->second) return std::nullopt;
  const int64_t time = total - before->second;
  return time - interval_ns > kMostExcessNs ? std::nullopt : std::optional(time);
}

std::vector<GpuProcess> ClientTimer::advance(const std::vector<Client>& clients, int64_t time_ns) {
  if (clients.empty()) return {};
  Totals totals;
  std::map<int, Usage> usages;
  bool driver_counts = false;
  for (const Client& client : clients) {
    const std::optional<GpuProcess> creator = parse_creator(client.creator);
    if (!creator) continue;
    int64_t& total = totals[{creator->pid, client.id.value_or(0)}];
    for (const int64_t time : client.queue_times_ns) total = add_time(total, time);
    usages[creator->pid].name = creator->name;
    usages[creator->pid].used |= !client.queue_times_ns.empty();
    driver_counts |= !client.queue_times_ns.empty();
  }
  const int64_t interval_ns = time_ns - before_ns_.value_or(time_ns);
  for (const auto& client : totals) {
    const std::optional<int64_t> time = interval_ns > 0 ? time_since_before(client, interval_ns) : std::nullopt;
    Usage& usage = usages[client.first.first];
    usage.time_ns += static_cast<double>(time.value_or(0));
    usage.incomplete |= !time;
  }
  before_ = std::move(totals);
  before_ns_ = time_ns;

  std::erase_if(ledgers_, [&usages](const auto& entry) { return !usages.contains(entry.first); });
  std::vector<GpuProcess> processes;
  for (const auto& [pid, usage] : usages) {
    if (driver_counts && !usage.used) continue;
    GpuProcess& process = processes.emplace_back(GpuProcess{.pid = pid, .name = usage.name});
    if (driver_counts && (usage.time_ns > 0 || !usage.incomplete)) {
      process.busy = ledgers_[pid].share(usage.time_ns, static_cast<double>(interval_ns));
    }
  }
  std::stable_sort(processes.begin(), processes.end(), [](const auto& a, const auto& b) { return a.busy > b.busy; });
  return processes;
}

}  // namespace torchpulse::apple
