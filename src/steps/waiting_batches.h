#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace torchpulse::steps {

// The batches that loaders have given and no model has trained on yet. A plain loop has one at a time; Accelerate
// fetches one ahead, and Trainer all of a step's at once.
class WaitingBatches {
 public:
  void restart(int64_t loader) { waiting_.erase(loader); }

  // `first` begins a run of fetches. All but the latest of the older batches have then been skipped.
  void add(int64_t loader, uint32_t size, bool first) {
    if (waiting_.size() > kMaxKnown) waiting_.clear();
    std::vector<uint32_t>& sizes = waiting_[loader];
    if ((first || sizes.size() == kMaxKnown) && sizes.size() > 1) sizes.erase(sizes.begin(), sizes.end() - 1);
    sizes.push_back(size);
    latest_ = {size, latest_[0]};
  }

  bool has(int64_t loader) const {
    const auto found = waiting_.find(loader);
    return found != waiting_.end() && !found->second.empty();
  }

  // The samples in the next batch. A loader knows them better than the model's input, whose first dimension may be
  // time.
  uint32_t take(int64_t loader, uint32_t input_size) {
    if (!has(loader)) return input_size;
    std::vector<uint32_t>& sizes = waiting_[loader];
    const auto holds = [input_size](const auto& list) { return std::count(list.begin(), list.end(), input_size) > 0; };
    const bool agrees = input_size != 0 && (holds(sizes) || holds(latest_));
    const uint32_t size = agrees || sizes.front() == 0 ? input_size : sizes.front();
    sizes.erase(sizes.begin());
    return size;
  }

 private:
  static constexpr size_t kMaxKnown = 4096;

  std::unordered_map<int64_t, std::vector<uint32_t>> waiting_;  // by loader, oldest first
  std::array<uint32_t, 2> latest_{};                            // of any loader, since a loop may zip two
};

}  // namespace torchpulse::steps
