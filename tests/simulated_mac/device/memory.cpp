#include "device/memory.h"

#include <c10/core/CachingDeviceAllocator.h>

#include <cstring>
#include <map>
#include <mutex>

#include "device/graphs.h"
#include "device/queue.h"

namespace simulated_mac {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kMetalsOwnBytes = 1 << 20;

std::string size_text(int64_t bytes) {
  if (bytes <= 1024) return std::to_string(bytes) + " bytes";
  const int power = bytes <= 1 << 20 ? 1 : bytes <= 1 << 30 ? 2 : 3;
  char text[32];
  std::snprintf(text, sizeof text, "%.2f %ciB", static_cast<double>(bytes) / (1 << 10 * power), " KMG"[power]);
  return text;
}

double ratio_from(const char* variable, double usual) {
  const char* text = std::getenv(variable);
  return text ? std::strtod(text, nullptr) : usual;
}

// A freed block can be handed out at once, as kernels run in order. It goes back to the system only after a wait.
class CachingAllocator : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t asked) override {
    const c10::Device device(c10::kMPS, 0);
    if (asked == 0) return {nullptr, device};
    TORCH_CHECK(asked < largest_buffer_bytes(), "Invalid buffer size: ", size_text(static_cast<int64_t>(asked)));
    const int64_t bytes = (static_cast<int64_t>(asked) + kAlignment - 1) / kAlignment * kAlignment;
    const std::lock_guard lock(mutex_);
    start();
    // A block is never split, so ever new sizes make the cache grow.
    const auto cached = cache_.lower_bound(bytes);
    Block block{};
    if (cached != cache_.end() && cached->first <= bytes + bytes / 4) {
      block = {cached->second, cached->first, bytes};
      cache_.erase(cached);
    } else {
      block = {new_block(bytes), bytes, bytes};
    }
    in_use_[block.address] = block;
    count(bytes, 0);
    return {block.address, block.address, &give_back, device};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &give_back; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    compute_now([&] { std::memcpy(to, from, bytes); });
  }
  bool initialized() override { return true; }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}

  void emptyCache(c10::MempoolId_t) override {
    const std::lock_guard lock(mutex_);
    release_cache();
    forget_graphs();
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    const std::lock_guard lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = stats.active_bytes[0] = allocated_;
    stats.reserved_bytes[0] = reserved_;
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex) override {
    const std::lock_guard lock(mutex_);
    allocated_.reset_accumulated();
    reserved_.reset_accumulated();
  }

  void resetPeakStats(c10::DeviceIndex) override {
    const std::lock_guard lock(mutex_);
    allocated_.reset_peak();
    reserved_.reset_peak();
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) override {
    const int64_t total = stand_in::recommended_bytes();
    return {std::max<int64_t>(total - account().driver_bytes, 0), total};
  }

  void set_high_watermark(double ratio) {
    const std::lock_guard lock(mutex_);
    start();
    high_ = ratio;
  }

 private:
  struct Block {
    void* address;
    int64_t bytes, used_bytes;
  };

  // The variables are read at the first use, so a script may set them after `import torch`.
  void start() {
    if (started_) return;
    high_ = ratio_from("PYTORCH_MPS_HIGH_WATERMARK_RATIO", 1.7);
    low_ = ratio_from("PYTORCH_MPS_LOW_WATERMARK_RATIO", 1.4);
    TORCH_CHECK(high_ >= 0 && high_ <= 2, "invalid high watermark ratio ", high_);
    TORCH_CHECK(low_ >= 0 && low_ <= (high_ == 0 ? 2 : high_), "invalid low watermark ratio ", low_);
    started_ = true;
  }

  static int64_t watermark(double ratio) {
    return ratio == 0 ? INT64_MAX : static_cast<int64_t>(ratio * static_cast<double>(stand_in::recommended_bytes()));
  }

  void* new_block(int64_t bytes) {
    const auto exceeds = [&](double ratio) { return reserved_.current + kMetalsOwnBytes + bytes > watermark(ratio); };
    if (!cache_.empty() && (exceeds(low_) || exceeds(high_))) release_cache();
    void* address = exceeds(high_) ? nullptr : std::aligned_alloc(kAlignment, static_cast<size_t>(bytes));
    const bool capped = high_ != 0;
    TORCH_CHECK(address, "MPS backend out of memory (MPS allocated: ", size_text(reserved_.current),
                ", other allocations: ", size_text(kMetalsOwnBytes),
                capped ? ", max allowed: " + size_text(watermark(high_)) : "", "). Tried to allocate ",
                size_text(bytes), " on private pool.",
                capped ? " Use PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0 to disable upper limit for memory allocations "
                         "(may cause system failure)."
                       : "");
    count(0, bytes);
    return address;
  }

  void release_cache() {
    synchronize();
    for (const auto& [bytes, address] : cache_) {
      std::free(address);
      count(0, -bytes);
    }
    cache_.clear();
  }

  void count(int64_t allocated, int64_t reserved) {
    for (const auto& [stat, change] : {std::pair(&allocated_, allocated), std::pair(&reserved_, reserved)})
      change < 0 ? stat->decrease(static_cast<size_t>(-change)) : stat->increase(static_cast<size_t>(change));
    account().allocated_bytes = allocated_.current;
    account().peak_allocated_bytes = std::max<int64_t>(account().peak_allocated_bytes, allocated_.current);
    account().driver_bytes = reserved_.current + kMetalsOwnBytes;
  }

  static void give_back(void* address) {
    if (is_in_bad_fork()) return;  // the account is the parent's
    auto& self = *static_cast<CachingAllocator*>(allocator());
    const std::lock_guard lock(self.mutex_);
    const Block block = self.in_use_.extract(address).mapped();
    self.cache_.emplace(block.bytes, address);
    self.count(-block.used_bytes, 0);
  }

  std::mutex mutex_;
  std::multimap<int64_t, void*> cache_;
  std::map<void*, Block> in_use_;
  c10::CachingAllocator::Stat allocated_, reserved_;
  double high_ = 0, low_ = 0;
  bool started_ = false;
};

}  // namespace

c10::Allocator* allocator() {
  static auto* const the_allocator = new CachingAllocator;
  return the_allocator;
}

void empty_cache() { static_cast<CachingAllocator*>(allocator())->emptyCache({}); }

void set_high_watermark(double ratio) { static_cast<CachingAllocator*>(allocator())->set_high_watermark(ratio); }

size_t largest_buffer_bytes() {
  static const auto bytes = static_cast<size_t>(stand_in::mac_setting("MEMORY") / 2);
  return bytes;
}

}  // namespace simulated_mac
