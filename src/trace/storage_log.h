// Which blocks of memory the tensors of a close look had, and when. It keeps none of them alive.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "trace/operator_cost.h"

namespace torchpulse::trace {

enum class MemoryPart : uint8_t { weights, gradients, optimizer, activations, other };
constexpr size_t kMemoryPartCount = 5;

// What was alive at one moment.
struct MemoryMoment {
  std::array<int64_t, kMemoryPartCount> bytes{};
  int64_t growing_bytes = 0;                         // those that a larger batch would make larger
  std::unordered_map<int32_t, int64_t> by_operator;  // of the blocks that the look saw being made

  int64_t total() const;
};

class StorageLog {
 public:
  // `pin` must keep the address of a storage from being used again, and `is_alive` says whether it still has memory.
  struct Access {
    void (*pin)(const void* storage);
    bool (*is_alive)(const void* storage);
  };
  struct Block {
    const void* storage = nullptr;  // until its pin is handed back
    int64_t bytes = 0;
    MemoryPart part = MemoryPart::other;
    bool grows_with_batch = false;
    int32_t made_by = -1;                // an operator of the look
    int32_t born = 0, died = INT32_MAX;  // numbers of censuses
  };

  explicit StorageLog(Access access) : access_(access) {}

  // Null if it is not known.
  Block* find(const void* storage);
  // The block stays as it is, but for its size, if it is known. Null if there is no room.
  Block* add(const TensorFacts& tensor, MemoryPart part, bool grows_with_batch = false, int32_t made_by = -1);
  // Notices which blocks have been freed, if enough has been allocated since the last time to matter for the peak.
  void update();
  // The last census.
  void close();
  // The storages whose pins the caller must now undo: those found freed, or all once the log is closed.
  std::vector<const void*> take_pins();

  MemoryMoment at_peak() const;
  // The moment that a larger batch would make the peak.
  MemoryMoment at_peak_of_batch() const;
  int64_t alive_bytes() const { return alive_bytes_; }
  bool is_complete() const { return blocks_.size() < kMostBlocks; }
  const std::vector<Block>& blocks() const { return blocks_; }

 private:
  static constexpr size_t kMostBlocks = 1 << 19;

  void take_census();
  MemoryMoment at_largest(const std::function<bool(const Block&)>& counts) const;

  Access access_;
  std::vector<Block> blocks_;
  std::unordered_map<const void*, size_t> by_storage_;
  std::vector<size_t> alive_, unneeded_;
  int32_t censuses_ = 0;
  int64_t alive_bytes_ = 0, added_bytes_ = 0;  // at the last census, and since
};

}  // namespace torchpulse::trace
