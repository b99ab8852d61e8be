#include "probe/kernel_trace.h"

#include <cxxabi.h>
#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "probe/loaded_library.h"
#include "probe/operator_trace.h"
#include "probe/state.h"

#ifdef __linux__
#include <link.h>
#endif

namespace torchpulse::probe::kernels {
namespace {

constexpr int kCopyRecord = 1, kFillRecord = 2, kKernelRecord = 10;
constexpr std::array kRecordKinds = {kKernelRecord, kCopyRecord, kFillRecord};
constexpr int kDriverDomain = 1, kRuntimeDomain = 2, kApiExit = 1, kForcedFlush = 1;
constexpr size_t kBufferBytes = 1 << 20, kMaxRecords = 1 << 20;

// The fields that we read have kept their places since CUDA 11. All three kinds of record have their times here.
constexpr size_t kStart = 16, kEnd = 24;
constexpr size_t kKernelCorrelation = 92, kKernelName = 104;  // CUpti_ActivityKernel4 to 10
constexpr size_t kCopyCorrelation = 44, kCopyDirection = 4;   // CUpti_ActivityMemcpy and Memset
constexpr size_t kCallCorrelation = 64, kCallName = 8;        // CUpti_CallbackData
constexpr uint8_t kToDevice = 1, kToHost = 2;

using RequestBuffer = void (*)(uint8_t**, size_t*, size_t*);
using CompleteBuffer = void (*)(void*, uint32_t, uint8_t*, size_t, size_t);
using ApiCallback = void (*)(void*, int, uint32_t, const void*);

struct Cupti {
  int (*subscribe)(void**, ApiCallback, void*);
  int (*unsubscribe)(void*);
  int (*enable_domain)(uint32_t, void*, int);
  int (*enable_call)(uint32_t, void*, int, uint32_t);
  int (*call_name)(int, uint32_t, const char**);
  int (*register_buffers)(RequestBuffer, CompleteBuffer);
  int (*enable)(int);
  int (*disable)(int);
  int (*flush)(uint32_t);
  int (*next_record)(uint8_t*, size_t, void**);
  int (*timestamp)(uint64_t*);
  int (*finalize)();
};

struct Traced {
  trace::Activity activity;  // its name is one of Tracer::names
  uint32_t correlation;
};

// A call that gave the GPU work.
struct Launch {
  int64_t time_ns;
  int32_t op;
};

// CUPTI hands buffers over on a thread of its own, so the records have a lock.
struct Tracer {
  Cupti cupti{};
  void* subscriber = nullptr;
  std::atomic<bool> attached{false}, is_tracing{false};
  pthread_t detaching_thread{};
  int64_t clock_offset_ns = 0;
  std::mutex lock;
  std::vector<Traced> records;
  std::unordered_map<std::string, uint32_t> names;
  std::unordered_map<uint32_t, Launch> launches;  // by correlation
  std::shared_ptr<trace::Look> look;
};
Tracer& tracer = *new Tracer;

std::string loaded_cupti_path() {
  std::string path;
#ifdef __linux__
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        if (!std::strstr(library->dlpi_name, "libcupti")) return 0;
        *static_cast<std::string*>(found) = library->dlpi_name;
        return 1;
      },
      &path);
#endif
  return path;
}

bool load_cupti() {
  Cupti& cupti = tracer.cupti;
  if (cupti.finalize) return true;
  const LoadedLibrary library(loaded_cupti_path());
  return library.find(cupti.subscribe, "cuptiSubscribe") && library.find(cupti.unsubscribe, "cuptiUnsubscribe") &&
         library.find(cupti.enable_domain, "cuptiEnableDomain") &&
         library.find(cupti.enable_call, "cuptiEnableCallback") &&
         library.find(cupti.call_name, "cuptiGetCallbackName") &&
         library.find(cupti.register_buffers, "cuptiActivityRegisterCallbacks") &&
         library.find(cupti.enable, "cuptiActivityEnable") && library.find(cupti.disable, "cuptiActivityDisable") &&
         library.find(cupti.flush, "cuptiActivityFlushAll") &&
         library.find(cupti.next_record, "cuptiActivityGetNextRecord") &&
         library.find(cupti.timestamp, "cuptiGetTimestamp") && library.find(cupti.finalize, "cuptiFinalize");
}

void request_buffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::calloc(1, kBufferBytes));
  *size = *buffer ? kBufferBytes : 0;
  *max_records = 0;
}

void add_record(const void* record) {
  const auto kind = field_at<int>(record, 0);
  if (std::find(kRecordKinds.begin(), kRecordKinds.end(), kind) == kRecordKinds.end()) return;
  trace::Activity activity{.start_ns = field_at<int64_t>(record, kStart), .end_ns = field_at<int64_t>(record, kEnd)};
  if (activity.start_ns <= 0 || activity.end_ns < activity.start_ns) return;
  const uint8_t direction = kind == kCopyRecord ? field_at<uint8_t>(record, kCopyDirection) : 0;
  const char* name = kind == kKernelRecord    ? field_at<const char*>(record, kKernelName)
                     : kind == kFillRecord    ? "fill memory"
                     : direction == kToDevice ? "copy to the GPU"
                     : direction == kToHost   ? "copy to the host"
                                              : "copy on the GPU";
  const std::string text = name ? name : "";
  if (direction == kToDevice || direction == kToHost) activity.kind = trace::Activity::Kind::transfer;
  if (text.find("nccl") < 16) activity.kind = trace::Activity::Kind::collective;
  activity.name = tracer.names.try_emplace(text, tracer.names.size()).first->second;
  tracer.records.push_back(
      {activity, field_at<uint32_t>(record, kind == kKernelRecord ? kKernelCorrelation : kCopyCorrelation)});
}

void complete_buffer(void* /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t valid_bytes) {
  const std::lock_guard guard(tracer.lock);
  void* record = nullptr;
  while (tracer.cupti.next_record(buffer, valid_bytes, &record) == 0 && tracer.records.size() < kMaxRecords)
    add_record(record);
  std::free(buffer);
}

// The runtime's call and the driver's call inside it have the same correlation.
void note_launch(const void* call) {
  thread_local uint32_t latest = 0;
  const auto correlation = field_at<uint32_t>(call, kCallCorrelation);
  if (std::exchange(latest, correlation) == correlation) return;
  const char* name = field_at<const char*>(call, kCallName);
  const Launch launch{now_ns(), operators::launching_operator(name && std::strstr(name, "GraphLaunch"))};
  const std::lock_guard guard(tracer.lock);
  if (tracer.launches.size() < kMaxRecords) tracer.launches[correlation] = launch;
}

// The first field of CUpti_CallbackData says whether the call begins or ends.
void on_api_call(void* /*user*/, int /*domain*/, uint32_t /*id*/, const void* call) {
  if (field_at<int>(call, 0) != kApiExit) return tracer.is_tracing ? note_launch(call) : void();
  if (pthread_equal(pthread_self(), tracer.detaching_thread) && !tracer.is_tracing && tracer.attached.exchange(false))
    tracer.cupti.finalize();
}

// The calls that launch, copy or fill. Their numbers depend on the release, so they are found by name.
void watch_launches(bool on) {
  constexpr uint32_t kMostCalls = 1200;
  static auto& calls = *new std::vector<std::pair<int, uint32_t>>;
  for (uint32_t id = 1, count = calls.empty() ? kMostCalls : 0; id < count; ++id) {
    for (const int domain : {kDriverDomain, kRuntimeDomain}) {
      const char* name = nullptr;
      if (tracer.cupti.call_name(domain, id, &name) != 0 || !name) continue;
      if (std::strstr(name, "Launch") || std::strstr(name, "Memcpy") || std::strstr(name, "Memset"))
        calls.emplace_back(domain, id);
    }
  }
  tracer.is_tracing = on;
  for (const auto& [domain, id] : calls) tracer.cupti.enable_call(on, tracer.subscriber, domain, id);
}

std::string readable_name(const std::string& symbol) {
  constexpr size_t kKept = 120;
  char* plain = abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr);
  std::string name = plain ? plain : symbol;
  std::free(plain);
  return name.substr(name.starts_with("void ") ? 5 : 0, kKept);
}

}  // namespace

bool attached() { return tracer.attached; }

bool begin() {
  tracer.look = operators::present_look();
  if (!tracer.look || !load_cupti()) return false;
  const Cupti& cupti = tracer.cupti;
  // There can be one subscriber, so this also fails under Nsight.
  if (!tracer.attached && cupti.subscribe(&tracer.subscriber, on_api_call, nullptr) != 0) return false;
  tracer.attached = true;
  tracer.detaching_thread = {};
  if (cupti.register_buffers(request_buffer, complete_buffer) != 0 || cupti.enable(kKernelRecord) != 0) return false;
  for (const int kind : {kCopyRecord, kFillRecord}) cupti.enable(kind);
  watch_launches(true);
  uint64_t cupti_now = 0;
  cupti.timestamp(&cupti_now);
  tracer.clock_offset_ns = now_ns() - static_cast<int64_t>(cupti_now);
  emit({.time_ns = tracer.look->start_ns(), .type = Type::window_begin});
  return true;
}

void end(int64_t steps) {
  for (const int kind : kRecordKinds) tracer.cupti.disable(kind);
  watch_launches(false);
  emit(wire::WindowEnd{steps}.pack());
}

void collect(bool whole) {
  tracer.cupti.flush(kForcedFlush);
  std::unique_lock guard(tracer.lock);
  const auto records = std::exchange(tracer.records, {});
  const auto symbols = std::exchange(tracer.names, {});
  const auto launches = std::exchange(tracer.launches, {});
  guard.unlock();
  const auto look = std::move(tracer.look);
  if (!whole || !look || look->end_ns() == 0 || records.size() == kMaxRecords) return;
  std::vector<uint32_t> names(symbols.size());
  for (const auto& [symbol, number] : symbols) names[number] = look->label_number(readable_name(symbol));
  std::vector<trace::Activity> activities;
  for (auto [activity, correlation] : records) {
    activity.start_ns += tracer.clock_offset_ns;
    activity.end_ns += tracer.clock_offset_ns;
    activity.name = names[activity.name];
    const auto launch = launches.find(correlation);
    activity.launch_ns = launch == launches.end() ? activity.start_ns : launch->second.time_ns;
    activity.op = launch == launches.end() ? -1 : launch->second.op;
    if (activity.op != operators::kOwnWork) activities.push_back(activity);
  }
  operators::report(*look, std::move(activities));
}

void unsubscribe() {
  if (tracer.attached.exchange(false)) tracer.cupti.unsubscribe(tracer.subscriber);
}

void detach_in_next_call() {
  if (!tracer.attached) return;
  tracer.detaching_thread = pthread_self();
  tracer.cupti.enable_domain(1, tracer.subscriber, kRuntimeDomain);
}

}  // namespace torchpulse::probe::kernels
