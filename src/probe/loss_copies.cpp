#include "probe/loss_copies.h"

#include <dlfcn.h>

#include "probe/state.h"
#include "probe/torch_layout.h"

namespace torchpulse::probe::loss_copies {
namespace {

constexpr uint32_t kEmptySlot = 0x7FA5'5AA5;  // a signalling NaN, which no arithmetic produces

// The driver's own copy, on the stream that PyTorch's would use, takes a fraction of the host's time.
struct CudaDriver {
  int (*copy)(volatile void* to, const void* from, size_t bytes, void* stream) = nullptr;
  int (*current_device)(int* index) = nullptr;
  int (*capture_status)(void* stream, int* status) = nullptr;
};

struct LossSlots {
  volatile uint32_t* bits = nullptr;
  std::vector<int64_t> numbers;
  size_t first = 0, end = 0;  // of those awaited; they only rise
  CudaDriver driver;
  Ref current_stream;
};
LossSlots& loss_slots = *new LossSlots;

CudaDriver loaded_driver() {
  CudaDriver driver;
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [library](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(library, name));
    return function != nullptr;
  };
  const bool is_whole = library && find(driver.copy, "cuMemcpyDtoHAsync_v2") &&
                        find(driver.current_device, "cuCtxGetDevice") &&
                        find(driver.capture_status, "cuStreamIsCapturing");
  return is_whole ? driver : CudaDriver();
}

}  // namespace

void use(void* slots, size_t count, PyObject* current_stream) {
  loss_slots = {.bits = static_cast<uint32_t*>(slots), .numbers = std::vector<int64_t>(count)};
  if (!slots || current_stream == Py_None) return;
  loss_slots.driver = loaded_driver();
  loss_slots.current_stream = Ref::borrow(current_stream);
}

size_t harvest() {
  for (; loss_slots.first < loss_slots.end; ++loss_slots.first) {
    const size_t slot = loss_slots.first % loss_slots.numbers.size();
    const uint32_t bits = loss_slots.bits[slot];
    if (bits == kEmptySlot) break;
    emit(wire::Loss{loss_slots.numbers[slot], std::bit_cast<float>(bits)}.pack());
  }
  return loss_slots.end - loss_slots.first;
}

int64_t reserve(int64_t number) {
  if (harvest() == loss_slots.numbers.size()) return -1;
  const size_t slot = loss_slots.end++ % loss_slots.numbers.size();
  loss_slots.bits[slot] = kEmptySlot;
  loss_slots.numbers[slot] = number;
  return static_cast<int64_t>(slot);
}

bool copy(const void* tensor, int64_t number) {
  const CudaDriver& driver = loss_slots.driver;
  const TensorDevice device = layout.device(tensor);
  if (!driver.copy || device.type != kCudaDevice || layout.type(tensor) != kFloat32Type) return false;
  const float* value = layout.first_float(tensor);
  int index = -1, capture = 0;
  if (!value || driver.current_device(&index) != 0 || index != device.index) return false;
  const Ref boxed(PyLong_FromLong(index));
  const Ref handle = quietly(PyObject_CallFunctionObjArgs(loss_slots.current_stream.get(), boxed.get(), nullptr));
  if (!handle || !PyLong_Check(handle.get())) return false;
  void* stream = PyLong_AsVoidPtr(handle.get());
  // The default stream cannot be captured.
  if (stream && (driver.capture_status(stream, &capture) != 0 || capture != 0)) return false;
  const int64_t slot = reserve(number);
  if (slot < 0) return false;
  ++state.muted;
  const bool is_queued = driver.copy(loss_slots.bits + slot, value, sizeof(float), stream) == 0;
  --state.muted;
  if (!is_queued) --loss_slots.end;
  return is_queued;
}

}  // namespace torchpulse::probe::loss_copies
