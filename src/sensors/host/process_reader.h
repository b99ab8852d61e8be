#pragma once

#include <map>

#include "base/files.h"
#include "sensors/reading.h"

namespace torchpulse::procfs {

// Reads processes and their descendants from Linux's /proc, cheaply enough to be called several times a second.
//
// Two things are dear: asking every thread for its children, and learning which of a worker's pages are its own,
// for which the kernel walks its page tables. Each is done only as often as a small share of a core allows. In
// between, a worker's memory moves with its anonymous pages, which the kernel counts for free. A page that it copies
// from its parent changes no counter, so walks stay frequent for as long as they find such pages.
class ProcessReader {
 public:
  explicit ProcessReader(fs::path proc) : proc_(std::move(proc)) {}

  std::optional<ProcessReading> read(int pid, int64_t time_ns);

 private:
  struct Worker {
    std::optional<int64_t> inherited_bytes;  // its anonymous pages less its own
    int64_t own_bytes = 0;
    int64_t first_bytes = 0;  // anonymous, when it was first seen
    int64_t walked_ns = 0;
    bool is_fork = false;
  };
  struct Family {
    std::map<int, Worker> workers;
    int64_t searched_ns = 0;
    int64_t search_cost_ns = 0;
  };

  fs::path folder(int pid) const { return proc_ / std::to_string(pid); }
  void search(int pid, Family& family, int64_t time_ns) const;
  bool measure(int pid, Worker& worker) const;
  void walk_stalest(Family& family, int64_t time_ns);

  fs::path proc_;
  std::map<int, Family> families_;
  int64_t next_walk_ns_ = 0;
  int64_t walk_rest_ = 0;  // in multiples of a walk's cost
};

}  // namespace torchpulse::procfs
