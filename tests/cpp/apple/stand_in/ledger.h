// What the processes of one simulated Mac share: each writes its own account, and the stand-in sensors read them all.
// It is a file that starts as zeros. tests/simulated_mac/machine.py makes it, and reads it by this layout.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>

namespace stand_in {

// The time in which the GPU runs one command buffer. It is fixed at the commit, so it may lie in the future.
struct Span {
  int64_t start_ns, end_ns, busy_before_ns;
};

struct Account {
  static constexpr int64_t kSpans = 128;  // twice what can be in flight, so none is overwritten under a reader

  std::atomic<int64_t> pid;
  std::atomic<int64_t> allocated_bytes, peak_allocated_bytes, driver_bytes;
  std::atomic<int64_t> kernels, commits, waits, stalls, graphs;  // a stall is a wait that found work in the queue
  std::atomic<int64_t> committed_work_ns;
  Span spans[kSpans];

  void add_buffer(int64_t start_ns, int64_t end_ns) {
    spans[commits % kSpans] = {start_ns, end_ns, committed_work_ns.fetch_add(end_ns - start_ns)};
    ++commits;
  }

  int64_t busy_ns(int64_t now_ns, bool ended_buffers_only) const {
    const int64_t count = commits;
    int64_t busy = 0;
    for (int64_t i = count - 1; i >= std::max<int64_t>(count - kSpans * 3 / 4, 0); --i) {
      const Span& span = spans[i % kSpans];
      busy = span.busy_before_ns;
      if (now_ns >= (ended_buffers_only ? span.end_ns : span.start_ns))
        return busy + std::min(now_ns, span.end_ns) - span.start_ns;
    }
    return busy;
  }
};

struct Ledger {
  std::atomic<int64_t> opened;       // accounts
  std::atomic<int64_t> gpu_free_ns;  // processes take turns
  Account accounts[1024];

  std::span<Account> in_use() { return {accounts, std::min(static_cast<size_t>(opened), std::size(accounts))}; }
};

// Empty outside a simulated Mac.
inline std::string state_file(const std::string& name) {
  const char* folder = std::getenv("SIMULATED_MAC_STATE");
  return folder ? folder + ('/' + name) : "";
}

// Null outside a simulated Mac.
inline Ledger* ledger() {
  static Ledger* const mapped = []() -> Ledger* {
    const int file = open(state_file("ledger").c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return nullptr;
    void* address = mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return address == MAP_FAILED ? nullptr : static_cast<Ledger*>(address);
  }();
  return mapped;
}

// The launcher has checked each setting, and given it its default.
inline double mac_setting(const std::string& name) {
  const char* text = std::getenv(("SIMULATED_MAC_" + name).c_str());
  return text ? std::strtod(text, nullptr) : 0;
}

inline int64_t recommended_bytes() { return static_cast<int64_t>(mac_setting("MEMORY") * 3 / 4); }

}  // namespace stand_in
