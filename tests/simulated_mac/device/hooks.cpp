// Makes `mps` PyTorch's accelerator. This library is loaded after libtorch_cpu, and before libtorch_cuda.
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/MPSHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "base/clock.h"
#include "device/generator.h"
#include "device/memory.h"
#include "device/queue.h"
#include "device/slow_cpu.h"

namespace simulated_mac {
namespace {

// Recording one commits the open command buffer, and it happens when that buffer ends.
struct Event {
  bool timed = false, recorded = false;
  int64_t recorded_ns = 0;
  CommandBuffer buffer;

  void record() {
    buffer = commit();
    recorded_ns = torchpulse::now_ns();
    recorded = true;
  }

  double milliseconds_until(const Event& end) const {
    TORCH_CHECK(timed && end.timed, "Events were not created with argument 'enable_timing=True'");
    TORCH_CHECK(recorded && end.recorded, "Both events must be recorded before calculating elapsed time.");
    synchronize();
    return static_cast<double>(end.time_ns() - time_ns()) / 1e6;
  }

  int64_t time_ns() const { return std::max(recorded_ns, buffer.end_ns); }
};

struct DeviceGuard : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kMPS; }
  c10::Device getDevice() const override { return {c10::kMPS, 0}; }
  c10::Device exchangeDevice(c10::Device) const override { return getDevice(); }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void synchronizeDevice(c10::DeviceIndex) const override { synchronize(); }

  // Every stream is the one queue.
  c10::Stream getStream(c10::Device) const override { return c10::Stream(c10::Stream::DEFAULT, getDevice()); }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream) const override { return getStream(getDevice()); }
  bool queryStream(const c10::Stream&) const override { return has_ended(commit()); }
  void synchronizeStream(const c10::Stream&) const override { synchronize(); }

  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag flag) const override {
    if (!*event) *event = new Event{.timed = flag == c10::EventFlag::BACKEND_DEFAULT};
    static_cast<Event*>(*event)->record();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Event*>(event); }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void* event) const override { return !event || has_ended(static_cast<Event*>(event)->buffer); }
  void synchronizeEvent(void* event) const override {
    if (event) wait_for(static_cast<Event*>(event)->buffer);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return static_cast<Event*>(start)->milliseconds_until(*static_cast<Event*>(end));
  }
};

class Hooks : public at::MPSHooksInterface {
 public:
  void init() const override {}
  bool hasMPS() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  bool isOnMacOSorNewer(unsigned major, unsigned minor) const override {
    return std::pair(major, minor) <= std::pair(26U, 0U);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return default_generator(); }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return new_generator(); }
  void deviceSynchronize() const override { synchronize(); }
  void commitStream() const override { commit(); }
  void profilerStartTrace(const std::string&, bool) const override {}
  void profilerStopTrace() const override {}

  c10::Allocator* getMPSDeviceAllocator() const override { return allocator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  void emptyCache() const override { empty_cache(); }
  size_t getCurrentAllocatedMemory() const override { return static_cast<size_t>(account().allocated_bytes); }
  size_t getDriverAllocatedMemory() const override { return static_cast<size_t>(account().driver_bytes); }
  size_t getRecommendedMaxMemory() const override { return static_cast<size_t>(stand_in::recommended_bytes()); }
  size_t getMaxBufferLength() const override { return largest_buffer_bytes(); }
  void setMemoryFraction(double ratio) const override { set_high_watermark(ratio); }

  // Only Python calls these, under the GIL.
  uint32_t acquireEvent(bool timed) const override {
    events_[++last_event_].timed = timed;
    return last_event_;
  }
  void releaseEvent(uint32_t id) const override { events_.erase(id); }
  void recordEvent(uint32_t id, int64_t) const override { events_.at(id).record(); }
  void waitForEvent(uint32_t, int64_t) const override {}
  void synchronizeEvent(uint32_t id) const override { wait_for(events_.at(id).buffer); }
  bool queryEvent(uint32_t id) const override { return events_.at(id).recorded && has_ended(events_.at(id).buffer); }
  double elapsedTimeOfEvents(uint32_t start, uint32_t end) const override {
    return events_.at(start).milliseconds_until(events_.at(end));
  }

 private:
  mutable std::unordered_map<uint32_t, Event> events_;
  mutable uint32_t last_event_ = 0;
};

}  // namespace

extern "C" {

[[gnu::visibility("default")]] void simulated_mac_install_hooks() {
  // PyTorch keeps the first answer, which is that of a build without CUDA. It allows only one accelerator.
  at::detail::getCUDAHooks();
  at::MPSHooksRegistry()->Register("MPSHooks", [] { return std::make_unique<Hooks>(); });
  c10::impl::registerDeviceGuard(c10::kMPS, new DeviceGuard);
  c10::SetAllocator(c10::kMPS, allocator());
  slow_down_cpu();
}

[[gnu::visibility("default")]] void simulated_mac_halt() { halt(); }
}

}  // namespace simulated_mac
