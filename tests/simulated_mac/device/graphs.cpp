#include "device/graphs.h"

#include <mutex>
#include <thread>
#include <unordered_map>

#include "device/queue.h"

namespace simulated_mac {
namespace {

constexpr size_t kGraphBytes = 256 << 10;

std::mutex graphs_mutex;
std::unordered_map<std::string, std::string> graphs;

}  // namespace

void compile_graph(const std::string& signature) {
  const std::lock_guard lock(graphs_mutex);
  if (!graphs.try_emplace(signature, kGraphBytes, 'g').second) return;
  ++account().graphs;
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(stand_in::mac_setting("COMPILE_MS")));
}

void forget_graphs() {
  const std::lock_guard lock(graphs_mutex);
  graphs.clear();
}

}  // namespace simulated_mac
