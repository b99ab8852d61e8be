#include "trace/storage_log.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace torchpulse::trace {

int64_t MemoryMoment::total() const { return std::accumulate(bytes.begin(), bytes.end(), int64_t{0}); }

StorageLog::Block* StorageLog::find(const void* storage) {
  const auto found = by_storage_.find(storage);
  return found == by_storage_.end() ? nullptr : &blocks_[found->second];
}

StorageLog::Block* StorageLog::add(const TensorFacts& tensor, MemoryPart part, bool grows_with_batch, int32_t made_by) {
  if (Block* known = find(tensor.storage)) {
    known->bytes = std::max(known->bytes, tensor.storage_bytes);
    return known;
  }
  if (!tensor.storage || !is_complete()) return nullptr;
  access_.pin(tensor.storage);
  by_storage_[tensor.storage] = blocks_.size();
  alive_.push_back(blocks_.size());
  added_bytes_ += tensor.storage_bytes;
  return &blocks_.emplace_back(Block{tensor.storage, tensor.storage_bytes, part, grows_with_batch, made_by, censuses_});
}

void StorageLog::update() {
  // The peak is then missed by at most a hundredth.
  constexpr int64_t kFineness = 100;
  if (added_bytes_ * kFineness > alive_bytes_) take_census();
}

void StorageLog::close() {
  take_census();
  unneeded_.insert(unneeded_.end(), alive_.begin(), alive_.end());
  alive_.clear();
}

std::vector<const void*> StorageLog::take_pins() {
  std::vector<const void*> storages;
  for (const size_t index : unneeded_) {
    storages.push_back(std::exchange(blocks_[index].storage, nullptr));
    by_storage_.erase(storages.back());
  }
  unneeded_.clear();
  return storages;
}

void StorageLog::take_census() {
  alive_bytes_ = added_bytes_ = 0;
  std::erase_if(alive_, [this](size_t index) {
    Block& block = blocks_[index];
    if (access_.is_alive(block.storage)) {
      alive_bytes_ += block.bytes;
      return false;
    }
    block.died = censuses_;
    unneeded_.push_back(index);
    return true;
  });
  ++censuses_;
}

MemoryMoment StorageLog::at_largest(const std::function<bool(const Block&)>& counts) const {
  std::vector<int64_t> levels(static_cast<size_t>(censuses_) + 1);
  for (const Block& block : blocks_) {
    if (!counts(block)) continue;
    levels[static_cast<size_t>(block.born)] += block.bytes;
    levels[static_cast<size_t>(std::min(block.died, censuses_))] -= block.bytes;
  }
  std::partial_sum(levels.begin(), levels.end(), levels.begin());
  // The last of equals: by then the look has seen more of what is alive being made.
  const auto census = levels.rend() - std::max_element(levels.rbegin(), levels.rend()) - 1;
  MemoryMoment moment;
  for (const Block& block : blocks_) {
    if (block.born > census || block.died <= census) continue;
    moment.bytes[static_cast<size_t>(block.part)] += block.bytes;
    if (block.grows_with_batch) moment.growing_bytes += block.bytes;
    if (block.made_by >= 0 && block.part >= MemoryPart::activations) moment.by_operator[block.made_by] += block.bytes;
  }
  return moment;
}

MemoryMoment StorageLog::at_peak() const {
  return at_largest([](const Block&) { return true; });
}

MemoryMoment StorageLog::at_peak_of_batch() const {
  return at_largest([](const Block& block) { return block.grows_with_batch; });
}

}  // namespace torchpulse::trace
