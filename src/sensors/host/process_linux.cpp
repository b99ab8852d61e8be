#include <algorithm>
#include <mutex>
#include <utility>

#include "base/clock.h"
#include "sensors/host/process_reader.h"
#include "sensors/host/procfs.h"
#include "sensors/machine.h"

namespace torchpulse {
namespace procfs {
namespace {

// After dear work, rest for so many times its cost: each kind then takes 0.05% of a core.
constexpr int64_t kRestFactor = 2000, kShortestRest = 30, kLeastCopied = 4 << 20;
constexpr size_t kMaxDescendants = 4096;

int64_t thread_cpu_ns() { return read_clock_ns(CLOCK_THREAD_CPUTIME_ID); }

// Under torchpulse.record() the recorder is the script's child. Neither it nor its own children are workers.
bool is_the_reader(int pid) { return pid == getpid(); }

}  // namespace

std::optional<ProcessReading> ProcessReader::read(int pid, int64_t time_ns) {
  const std::string status = read_text(folder(pid) / "status");
  const auto resident = bytes_of(status, "VmRSS");  // a zombie has none
  const auto ticks = parse_process_ticks(read_text(folder(pid) / "stat"));
  if (!resident || !ticks) {
    families_.erase(pid);
    return std::nullopt;
  }
  ProcessReading reading;
  reading.memory_bytes = *resident;
  reading.peak_memory_bytes = bytes_of(status, "VmHWM");
  reading.cpu_time_ns = *ticks * (kSecond / sysconf(_SC_CLK_TCK));

  Family& family = families_[pid];
  const auto ranks = static_cast<int64_t>(families_.size());
  if (time_ns >= family.searched_ns + family.search_cost_ns * kRestFactor * ranks) search(pid, family, time_ns);
  // Data workers are children of the main thread, and are seen at once.
  for (const int child : parse_pids(read_text(folder(pid) / "task" / std::to_string(pid) / "children"))) {
    if (!is_the_reader(child)) family.workers.try_emplace(child);
  }
  for (auto worker = family.workers.begin(); worker != family.workers.end();) {
    worker = measure(worker->first, worker->second) ? std::next(worker) : family.workers.erase(worker);
  }
  if (time_ns >= next_walk_ns_) walk_stalest(family, time_ns);
  for (const auto& [child, worker] : family.workers) {
    reading.descendants.push_back(child);
    reading.workers_memory_bytes += std::max<int64_t>(worker.own_bytes, 0);
    if (worker.is_fork)
      reading.workers_copied_bytes += std::max<int64_t>(worker.first_bytes - *worker.inherited_bytes, 0);
  }
  return reading;
}

void ProcessReader::search(int pid, Family& family, int64_t time_ns) const {
  const int64_t start_ns = thread_cpu_ns();
  std::map<int, Worker> found;
  for (std::vector<int> parents = {pid}; !parents.empty() && found.size() < kMaxDescendants;) {
    std::error_code error;
    fs::directory_iterator task(folder(parents.back()) / "task", error);
    parents.pop_back();
    for (; !error && task != fs::directory_iterator(); task.increment(error)) {
      for (const int child : parse_pids(read_text(task->path() / "children"))) {
        if (!is_the_reader(child) && found.emplace(child, family.workers[child]).second) parents.push_back(child);
      }
    }
  }
  family = {std::move(found), time_ns, thread_cpu_ns() - start_ns};
}

// False if the worker has ended.
bool ProcessReader::measure(int pid, Worker& worker) const {
  const std::string pages = read_text(folder(pid) / "statm");
  const auto resident = number_at(pages, 1), from_files = number_at(pages, 2);
  if (resident <= 0 || !from_files) return false;
  const int64_t anonymous = (*resident - *from_files) * sysconf(_SC_PAGESIZE);
  // Until its pages are walked, what a worker had when we first saw it counts as its parent's.
  if (!worker.inherited_bytes) worker.inherited_bytes = worker.first_bytes = anonymous;
  worker.own_bytes = anonymous - *worker.inherited_bytes;
  return true;
}

void ProcessReader::walk_stalest(Family& family, int64_t time_ns) {
  const auto stalest = std::min_element(family.workers.begin(), family.workers.end(), [](const auto& a, const auto& b) {
    return a.second.walked_ns < b.second.walked_ns;
  });
  if (stalest == family.workers.end()) return;
  Worker& worker = stalest->second;
  const int64_t start_ns = thread_cpu_ns();
  const std::string rollup = read_text(folder(stalest->first) / "smaps_rollup");
  const int64_t cost_ns = thread_cpu_ns() - start_ns;
  const bool is_first = std::exchange(worker.walked_ns, time_ns) == 0;
  const auto clean = bytes_of(rollup, "Private_Clean"), dirty = bytes_of(rollup, "Private_Dirty");
  const int64_t surprise = clean && dirty ? *clean + *dirty - worker.own_bytes : 0;
  const bool copies = !is_first && surprise > std::max(kLeastCopied, worker.own_bytes / 20);
  walk_rest_ = copies ? kShortestRest : std::clamp(2 * walk_rest_, kShortestRest, kRestFactor);
  next_walk_ns_ = time_ns + cost_ns * walk_rest_;
  if (!clean || !dirty) return;
  // A process that has called exec shares nothing with its parent.
  if (is_first) worker.is_fork = *clean + *dirty < worker.first_bytes;
  *worker.inherited_bytes += worker.own_bytes - (*clean + *dirty);
  worker.own_bytes = *clean + *dirty;
}

}  // namespace procfs

std::optional<ProcessReading> read_process(int pid) {
  static std::mutex mutex;
  static procfs::ProcessReader reader("/proc");
  const std::lock_guard lock(mutex);
  return reader.read(pid, now_ns());
}

}  // namespace torchpulse
