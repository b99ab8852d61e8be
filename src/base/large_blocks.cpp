#include "base/large_blocks.h"

#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "base/fd.h"

#ifndef __APPLE__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

// Nothing here may call `new`, or have a destructor that runs at the exit.
namespace torchpulse {
namespace {

// A run of a million steps stays within it, and so stays quick.
constexpr size_t kMemoryBudget = size_t{170} << 20;
// Once files are in use, the pages that are touched between two releases need room too.
constexpr size_t kBudgetBesideFiles = size_t{64} << 20;
constexpr int kReleaseGapMs = 2;

struct LargeBlock {
  void* start = nullptr;
  size_t bytes = 0;
  bool in_file = false;
};

pthread_mutex_t blocks_mutex = PTHREAD_MUTEX_INITIALIZER;
std::array<LargeBlock, 1024> large_blocks;
std::atomic<size_t> block_count = 0;
bool is_releasing = false;

struct BlocksLock {
  BlocksLock() { pthread_mutex_lock(&blocks_mutex); }
  ~BlocksLock() { pthread_mutex_unlock(&blocks_mutex); }
};

size_t bytes_in_memory() {
  size_t total = 0;
  for (size_t i = 0; i < block_count; ++i) total += large_blocks[i].in_file ? 0 : large_blocks[i].bytes;
  return total;
}

// The pages of a shared mapping keep their content, and come back when they are next touched.
void* keep_releasing(void* /*argument*/) {
  while (true) {
    poll(nullptr, 0, kReleaseGapMs);
    const BlocksLock lock;
    is_releasing = false;
    for (size_t i = 0; i < block_count; ++i) {
      if (!large_blocks[i].in_file) continue;
      madvise(large_blocks[i].start, large_blocks[i].bytes, MADV_DONTNEED);
      is_releasing = true;
    }
    if (!is_releasing) return nullptr;
  }
}

// A training that saves checkpoints to the same disk must not find it full.
bool has_room_to_spare(const Fd& file, size_t bytes) {
  constexpr size_t kLeftFree = size_t{4} << 30;
  struct statvfs disk {};
  rlimit limit{};
  if (fstatvfs(file.get(), &disk) != 0 || getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes) return false;
  return static_cast<size_t>(disk.f_bavail) * disk.f_frsize >= bytes + kLeftFree;
}

// Without its blocks reserved, a write to the mapping could end in SIGBUS.
bool reserve_on_disk(const Fd& file, off_t bytes) {
#ifdef __APPLE__
  fstore_t request{.fst_flags = F_ALLOCATEALL, .fst_posmode = F_PEOFPOSMODE, .fst_length = bytes};
  return fcntl(file.get(), F_PREALLOCATE, &request) != -1 && ftruncate(file.get(), bytes) == 0;
#else
  struct statfs system {};
  const bool is_memory_itself = fstatfs(file.get(), &system) != 0 || system.f_type == TMPFS_MAGIC;
  return !is_memory_itself && fallocate(file.get(), 0, 0, bytes) == 0;
#endif
}

void* map_temporary_file(size_t bytes) {
  for (const char* folder : std::array<const char*, 3>{std::getenv("TMPDIR"), "/tmp", "/var/tmp"}) {
    if (!folder || !*folder) continue;
    std::array<char, PATH_MAX> name{};
    std::snprintf(name.data(), name.size(), "%s/.torchpulse-XXXXXX", folder);
    const Fd file(mkstemp(name.data()));
    if (!file) continue;
    unlink(name.data());
    if (!has_room_to_spare(file, bytes) || !reserve_on_disk(file, static_cast<off_t>(bytes))) continue;
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (start == MAP_FAILED) continue;
    // Otherwise one touch maps megabytes, and a quick pass outruns the releasing thread.
    madvise(start, bytes, MADV_RANDOM);
    return start;
  }
  return nullptr;
}

}  // namespace

void* allocate_large_block(size_t bytes) noexcept {
  const BlocksLock lock;
  if (block_count == large_blocks.size() || bytes > SIZE_MAX / 4) return nullptr;
  const size_t budget = is_releasing ? kBudgetBesideFiles : kMemoryBudget;
  void* start = bytes_in_memory() + bytes > budget ? map_temporary_file(bytes) : nullptr;
  const bool in_file = start != nullptr;
  if (!in_file) start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  large_blocks[block_count++] = {start, bytes, in_file};
  if (pthread_t thread{}; in_file && !is_releasing && pthread_create(&thread, nullptr, keep_releasing, nullptr) == 0) {
    pthread_detach(thread);
    is_releasing = true;
  }
  return start;
}

bool free_large_block(void* pointer) noexcept {
  constexpr uintptr_t kSmallestPage = 4096;
  if (!pointer || reinterpret_cast<uintptr_t>(pointer) % kSmallestPage != 0 || block_count == 0) return false;
  const BlocksLock lock;
  const auto end = large_blocks.begin() + block_count;
  const auto block = std::find_if(large_blocks.begin(), end, [=](auto& held) { return held.start == pointer; });
  if (block == end) return false;
  munmap(block->start, block->bytes);
  *block = large_blocks[--block_count];
  return true;
}

}  // namespace torchpulse
