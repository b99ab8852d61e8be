// libSystem, Metal and the Objective-C runtime.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "apple/stand_in/activity.h"
#include "apple/stand_in/objects.h"

namespace stand_in {
namespace {

constexpr uint32_t kHostPort = 259;
constexpr int kCpus = 2;

int open_pools = 0;

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

const std::map<std::string, std::string>& sysctls() {
  const uint64_t swap[] = {uint64_t{4} << 30, uint64_t{3} << 30, uint64_t{1} << 30, 16384};
  static const std::map<std::string, std::string> values = {
      {"machdep.cpu.brand_string", std::string("Apple M0") + '\0'},
      {"kern.hostname", std::string("MacBook of Alex") + '\0'},
      {"hw.ncpu", bytes_of(kCpus)},
      {"hw.memsize", bytes_of(gpu_memory().installed)},
      {"hw.pagesize", bytes_of(int64_t{4096})},  // as under Rosetta
      {"hw.tbfrequency", bytes_of(int64_t{24'000'000})},
      {"kern.memorystatus_vm_pressure_level", bytes_of(2)},
      {"vm.swapusage", bytes_of(swap)}};
  return values;
}

// 100 trains, 101 and its child 103 load data, and 102 has exited but is not yet reaped.
const std::map<int, int> kParents = {{100, 1}, {101, 100}, {102, 100}, {103, 101}};

}  // namespace

void autorelease() {
  if (quirk("strict-pools") && open_pools != 1) std::_Exit(1);
}

extern "C" {

uintptr_t vm_kernel_page_size = 16384;

int sysctlbyname(const char* name, void* value, size_t* size, void* new_value, size_t) {
  if (new_value) misuse("a sysctl was set");
  const auto found = sysctls().find(name);
  if (fails(__func__) || found == sysctls().end() || *size < found->second.size()) return -1;
  *size = found->second.copy(static_cast<char*>(value), *size);
  return 0;
}

uint32_t mach_host_self() { return fails(__func__) ? 0 : kHostPort; }

int host_statistics64(uint32_t host, int flavor, int* words, uint32_t* count) {
  if (fails(__func__) || host != kHostPort || flavor != 4) return 4;
  const uint32_t needed = quirk("macos27") ? 104 : 38;
  const bool fits = *count >= needed;
  *count = needed;
  if (!fits) return -307;
  std::fill_n(words, needed, 7);
  // 64 GiB of 16 KiB pages: active, inactive, wired, speculative and compressed, less purgeable and file-backed.
  for (const int used : {1, 2, 3, 23, 32}) words[used] = 1 << 20;
  for (const int free : {22, 34}) words[free] = 1 << 19;
  return 0;
}

int host_processor_info(uint32_t host, int flavor, uint32_t* cpus, int** words, uint32_t* count) {
  if (fails(__func__) || host != kHostPort || flavor != 2) return 4;
  const double shares[] = {0.2, 0.1, 0.7, 0};  // user, system, idle, nice
  *cpus = kCpus;
  *count = kCpus * 4;
  *words = new int[*count];
  for (uint32_t i = 0; i < *count; ++i) (*words)[i] = static_cast<int>(std::llround(seconds() * 100 * shares[i % 4]));
  count_handle(+1);
  return 0;
}

int vm_deallocate(uint32_t, uintptr_t address, uintptr_t size) {
  enter(__func__);
  if (size != sizeof(int) * kCpus * 4) misuse("vm_deallocate of the wrong size");
  delete[] reinterpret_cast<int*>(address);
  count_handle(-1);
  return 0;
}

int proc_pid_rusage(int pid, int flavor, void** usage) {
  if (fails(__func__) || flavor != 4 || !kParents.contains(pid)) return -1;
  uint64_t words[37] = {};
  words[2] = 48'000'000;  // user and system ticks
  words[3] = 24'000'000;
  words[9] = pid == 100 ? uint64_t{5} << 30 : 1 << 20;
  words[11] = pid == 102;
  words[30] = uint64_t{6} << 30;
  std::memcpy(static_cast<void*>(usage), words, sizeof words);
  return 0;
}

int proc_listpids(uint32_t type, uint32_t parent, void* pids, int) {
  int count = 0;
  for (const auto& [pid, its_parent] : kParents) {
    if (type == 6 && its_parent == static_cast<int>(parent)) static_cast<int*>(pids)[count++] = pid;
  }
  return fails(__func__) ? -1 : count * static_cast<int>(sizeof(int));
}

uint32_t notify_register_check(const char* name, int* token) {
  if (fails(__func__)) return 1'000'000;
  *token = std::strcmp(name, "com.apple.system.thermalpressurelevel") == 0 ? 12 : 11;
  count_handle(+1);
  return 0;
}

uint32_t notify_get_state(int token, uint64_t* state) {
  if (fails(__func__)) return 1'000'000;
  *state = is_strained() ? static_cast<uint64_t>(token - 10) : 0;
  return 0;
}

uint32_t notify_cancel(int) {
  enter(__func__);
  count_handle(-1);
  return 0;
}

Object* MTLCopyAllDevices() {
  if (Object * result; creation_fails(__func__, result)) return result;
  return quirk("sandbox") ? array({}) : array({make(Kind::opaque, "device")});
}

Object* MTLCreateSystemDefaultDevice() {
  if (Object * result; creation_fails(__func__, result)) return result;
  return quirk("ssh") ? nullptr : make(Kind::opaque, "device");
}

void* objc_autoreleasePoolPush() { return &++open_pools; }

void objc_autoreleasePoolPop(void* pool) {
  if (pool != &open_pools || --open_pools < 0) misuse("a pool was popped that was never pushed");
}

const char* sel_registerName(const char* name) { return fails(__func__) ? nullptr : name; }

uint64_t objc_msgSend(Object* receiver, const char* selector) {
  if (fails(__func__) || !is_opaque(receiver, "device", __func__)) return 0;
  return std::strcmp(selector, "recommendedMaxWorkingSetSize") == 0 ? static_cast<uint64_t>(gpu_memory().recommended)
                                                                    : 0;
}

}  // extern "C"
}  // namespace stand_in
