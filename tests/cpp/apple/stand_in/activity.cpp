#include "apple/stand_in/activity.h"

#include <cerrno>
#include <cmath>
#include <csignal>
#include <fstream>
#include <utility>

#include "apple/stand_in/ledger.h"
#include "apple/stand_in/objects.h"

namespace stand_in {
namespace {

int trainer_pid() {
  const char* file = std::getenv("STAND_IN_PID_FILE");
  int pid = 0;
  if (file) std::ifstream(file) >> pid;
  return pid ? pid : 4242;
}

bool is_running(const Account& account) {
  return account.pid > 0 && (kill(static_cast<pid_t>(account.pid), 0) == 0 || errno == EPERM);
}

int64_t busy_ns(const Account& account, double seconds, bool ended_buffers_only = false) {
  return account.busy_ns(std::llround(seconds * 1e9), ended_buffers_only);
}

}  // namespace

std::vector<GpuClient> gpu_clients() {
  const auto share = [](double part) -> int64_t { return std::llround(seconds() * part * 1e9); };
  if (!ledger()) return {{trainer_pid(), "python3.12", {share(0.5), share(0.1)}}, {77, "Diary of Alex", {share(0.05)}}};
  std::vector<GpuClient> clients = {{1, "WindowServer", {0}}};
  for (const Account& account : ledger()->in_use()) {
    if (!is_running(account)) continue;
    const int64_t time = busy_ns(account, seconds(), mac_setting("BOOK_AT_END") != 0);
    clients.push_back({static_cast<int>(account.pid), "python", {time}});
  }
  return clients;
}

double gpu_busy_seconds(double seconds) {
  if (!ledger()) return 0.75 * seconds;
  int64_t total = 0;
  for (const Account& account : ledger()->in_use()) total += busy_ns(account, seconds);
  // A counter never falls, and rises no faster than time.
  static double last_time = 0, last_busy = 0;
  last_busy += std::clamp(static_cast<double>(total) / 1e9 - last_busy, 0.0, std::max(seconds - last_time, 0.0));
  last_time = std::max(last_time, seconds);
  return last_busy;
}

int64_t gpu_utilization_percent() {
  if (!ledger()) return 75;
  static double last_time = 0, last_busy = 0;
  const double time = seconds(), busy = gpu_busy_seconds(time);
  const double span = time - std::exchange(last_time, time);
  return std::llround(100 * (busy - std::exchange(last_busy, busy)) / span);
}

GpuMemory gpu_memory() {
  if (!ledger()) return {int64_t{5} << 30, int64_t{6} << 30, int64_t{192} << 30, int64_t{256} << 30};
  int64_t held = 0;
  for (const Account& account : ledger()->in_use()) held += is_running(account) ? account.driver_bytes.load() : 0;
  return {held, held, recommended_bytes(), static_cast<int64_t>(mac_setting("MEMORY"))};
}

bool is_strained() { return !ledger(); }

}  // namespace stand_in
