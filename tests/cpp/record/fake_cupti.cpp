// A stand-in for CUPTI, with a GPU that runs the kernels which a test launches, one after another.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "base/clock.h"

namespace {

constexpr int kSuccess = 0, kNoMoreRecords = 12, kAlreadySubscribed = 39;
constexpr uint32_t kConcurrentKernel = 10;
// CUPTI's clock is not the host's.
constexpr int64_t kClockOffset = 7777 * torchpulse::kSecond;

// As CUpti_ActivityKernel4 lays its fields out.
struct Record {
  uint32_t kind = kConcurrentKernel;
  uint8_t before_times[12]{};
  uint64_t start = 0, end = 0;
  uint8_t before_correlation[60]{};
  uint32_t correlation = 0;
  uint8_t before_name[8]{};
  const char* name = "_Z4gemmv";
};

// As CUpti_CallbackData does.
struct Call {
  int site = 0;
  const char* name = nullptr;
  uint8_t before_correlation[48]{};
  uint32_t correlation = 0;
};

using Callback = void (*)(void*, int, uint32_t, const void*);
using Request = void (*)(uint8_t**, size_t*, size_t*);
using Complete = void (*)(void*, uint32_t, uint8_t*, size_t, size_t);

Callback subscriber = nullptr;
Request request = nullptr;
Complete complete = nullptr;
bool tracing = false, calls_back = false, tells_of_launches = false;
uint32_t launches = 0;
int finalized = 0;
int64_t busy_until = 0;
std::vector<Record> records;

}  // namespace

extern "C" {

int cuptiSubscribe(void** handle, Callback callback, void* /*user*/) {
  if (subscriber) return kAlreadySubscribed;
  subscriber = callback;
  *handle = &subscriber;
  return kSuccess;
}

int cuptiUnsubscribe(void* /*handle*/) {
  subscriber = nullptr;
  return kSuccess;
}

int cuptiEnableDomain(uint32_t enable, void* /*handle*/, int /*domain*/) {
  calls_back = enable != 0;
  return kSuccess;
}

int cuptiGetCallbackName(int /*domain*/, uint32_t id, const char** name) {
  *name = id == 211 ? "cudaLaunchKernel_v7000" : "cudaGetDevice_v3020";
  return kSuccess;
}

int cuptiEnableCallback(uint32_t enable, void* /*handle*/, int /*domain*/, uint32_t /*id*/) {
  tells_of_launches = enable != 0;
  return kSuccess;
}

int cuptiActivityRegisterCallbacks(Request on_request, Complete on_complete) {
  request = on_request;
  complete = on_complete;
  return kSuccess;
}

int cuptiActivityEnable(int /*kind*/) {
  tracing = true;
  return kSuccess;
}

int cuptiActivityDisable(int /*kind*/) {
  tracing = false;
  return kSuccess;
}

int cuptiActivityFlushAll(uint32_t /*flags*/) {
  for (size_t sent = 0; sent < records.size();) {
    uint8_t* buffer = nullptr;
    size_t size = 0, most = 0;
    request(&buffer, &size, &most);
    const size_t count = std::min(records.size() - sent, size / sizeof(Record));
    std::memcpy(buffer, &records[sent], count * sizeof(Record));
    complete(nullptr, 0, buffer, size, count * sizeof(Record));
    sent += count;
  }
  records.clear();
  return kSuccess;
}

int cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes, uint8_t** record) {
  *record = *record ? *record + sizeof(Record) : buffer;
  return *record < buffer + valid_bytes ? kSuccess : kNoMoreRecords;
}

int cuptiGetTimestamp(uint64_t* time) {
  *time = static_cast<uint64_t>(torchpulse::now_ns() + kClockOffset);
  return kSuccess;
}

int cuptiFinalize() {
  ++finalized;
  subscriber = nullptr;
  tracing = false;
  calls_back = false;
  return kSuccess;
}

void fake_launch(const char* name, int64_t duration_ns) {
  const Call call{.name = name, .correlation = ++launches};
  if (subscriber && tells_of_launches) subscriber(nullptr, 2, 211, &call);
  const int64_t start = std::max(torchpulse::now_ns() + kClockOffset, busy_until);
  busy_until = start + duration_ns;
  if (tracing)
    records.push_back(
        {.start = static_cast<uint64_t>(start), .end = static_cast<uint64_t>(busy_until), .correlation = launches});
}

// Any call of the CUDA runtime, as it returns.
void fake_runtime_call() {
  constexpr int kApiExit = 1;
  if (subscriber && calls_back) subscriber(nullptr, 0, 0, &kApiExit);
}

int fake_times_finalized() { return finalized; }

int fake_is_attached() { return subscriber ? 1 : 0; }

}  // extern "C"
