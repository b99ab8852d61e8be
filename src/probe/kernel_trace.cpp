#include "probe/kernel_trace.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "probe/state.h"

#ifdef __linux__
#include <link.h>
#endif

namespace torchpulse::probe::kernels {
namespace {

constexpr int kConcurrentKernel = 10, kRuntimeDomain = 2, kApiExit = 1, kForcedFlush = 1;
constexpr size_t kBufferBytes = 1 << 20, kMaxRecords = 1 << 20, kMaxReported = 2000;

// The fields that we read have kept their places from CUpti_ActivityKernel4 to CUpti_ActivityKernel10.
struct KernelRecord {
  uint32_t kind;
  uint8_t before_times[12];
  uint64_t start, end;
  uint8_t before_name[72];
  const char* name;
};
static_assert(offsetof(KernelRecord, start) == 16 && offsetof(KernelRecord, name) == 104);

using RequestBuffer = void (*)(uint8_t**, size_t*, size_t*);
using CompleteBuffer = void (*)(void*, uint32_t, uint8_t*, size_t, size_t);
using ApiCallback = void (*)(void*, int, uint32_t, const void*);

struct Cupti {
  int (*subscribe)(void**, ApiCallback, void*);
  int (*enable_domain)(uint32_t, void*, int);
  int (*register_buffers)(RequestBuffer, CompleteBuffer);
  int (*enable)(int);
  int (*disable)(int);
  int (*flush)(uint32_t);
  int (*next_record)(uint8_t*, size_t, KernelRecord**);
  int (*timestamp)(uint64_t*);
  int (*finalize)();
};

struct Traced {
  int64_t start, end;
  std::string name;
};

// CUPTI hands buffers over on a thread of its own, so the records have a lock.
struct Tracer {
  Cupti cupti{};
  void* subscriber = nullptr;
  std::atomic<bool> attached{false};
  pthread_t detaching_thread{};
  int64_t clock_offset_ns = 0;
  std::mutex lock;
  std::vector<Traced> records;
};
Tracer& trace = *new Tracer;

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
  Cupti& cupti = trace.cupti;
  if (cupti.finalize) return true;
  const std::string path = loaded_cupti_path();
  void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  const auto find = [library](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(library, name));
    return function != nullptr;
  };
  return library && find(cupti.subscribe, "cuptiSubscribe") && find(cupti.enable_domain, "cuptiEnableDomain") &&
         find(cupti.register_buffers, "cuptiActivityRegisterCallbacks") && find(cupti.enable, "cuptiActivityEnable") &&
         find(cupti.disable, "cuptiActivityDisable") && find(cupti.flush, "cuptiActivityFlushAll") &&
         find(cupti.next_record, "cuptiActivityGetNextRecord") && find(cupti.timestamp, "cuptiGetTimestamp") &&
         find(cupti.finalize, "cuptiFinalize");
}

void request_buffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::calloc(1, kBufferBytes));
  *size = *buffer ? kBufferBytes : 0;
  *max_records = 0;
}

void complete_buffer(void* /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t valid_bytes) {
  const std::lock_guard guard(trace.lock);
  KernelRecord* record = nullptr;
  while (trace.cupti.next_record(buffer, valid_bytes, &record) == 0 && trace.records.size() < kMaxRecords) {
    if (record->kind != kConcurrentKernel || record->start == 0 || record->end < record->start) continue;
    const bool named = record->name && trace.records.size() < kMaxReported;
    trace.records.push_back(
        {static_cast<int64_t>(record->start), static_cast<int64_t>(record->end), named ? record->name : ""});
  }
  std::free(buffer);
}

// The call's site is the first field of CUpti_CallbackData.
void on_api_call(void* /*user*/, int /*domain*/, uint32_t /*id*/, const void* data) {
  const bool leaving = *static_cast<const int*>(data) == kApiExit;
  if (leaving && pthread_equal(pthread_self(), trace.detaching_thread) && trace.attached.exchange(false))
    trace.cupti.finalize();
}

std::string readable_name(const std::string& symbol) {
  constexpr size_t kKept = 120;
  char* plain = abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr);
  std::string name = plain ? plain : symbol;
  std::free(plain);
  return name.substr(name.starts_with("void ") ? 5 : 0, kKept);
}

// Kernels on several streams overlap, and count once.
int64_t time_covered(std::vector<Traced>& records) {
  std::sort(records.begin(), records.end(), [](const Traced& a, const Traced& b) { return a.start < b.start; });
  int64_t covered = 0, reached = 0;
  for (const Traced& record : records) {
    covered += std::max<int64_t>(0, record.end - std::max(record.start, reached));
    reached = std::max(reached, record.end);
  }
  return covered;
}

}  // namespace

bool attached() { return trace.attached; }

bool begin() {
  if (!load_cupti()) return false;
  const Cupti& cupti = trace.cupti;
  // There can be one subscriber, so this also fails under Nsight.
  if (!trace.attached && cupti.subscribe(&trace.subscriber, on_api_call, nullptr) != 0) return false;
  trace.attached = true;
  if (cupti.register_buffers(request_buffer, complete_buffer) != 0 || cupti.enable(kConcurrentKernel) != 0)
    return false;
  uint64_t cupti_now = 0;
  cupti.timestamp(&cupti_now);
  trace.clock_offset_ns = now_ns() - static_cast<int64_t>(cupti_now);
  emit({.type = Type::window_begin});
  return true;
}

void end(int64_t steps) {
  trace.cupti.disable(kConcurrentKernel);
  emit(wire::WindowEnd{steps}.pack());
}

void collect(bool whole) {
  trace.cupti.flush(kForcedFlush);
  std::vector<Traced> records;
  {
    const std::lock_guard guard(trace.lock);
    records.swap(trace.records);
  }
  if (!whole || records.size() == kMaxRecords) return;
  std::unordered_map<std::string, uint32_t> names;
  for (const Traced& record : records) {
    if (record.name.empty()) break;
    const auto [name, is_new] = names.try_emplace(record.name);
    if (is_new) name->second = name_number(readable_name(record.name));
    emit(wire::Kernel{name->second, record.start + trace.clock_offset_ns, record.end - record.start}.pack());
  }
  emit(wire::WindowDone{std::ssize(records), time_covered(records)}.pack());
}

void detach_in_next_call() {
  if (!trace.attached) return;
  trace.detaching_thread = pthread_self();
  trace.cupti.enable_domain(1, trace.subscriber, kRuntimeDomain);
}

}  // namespace torchpulse::probe::kernels
