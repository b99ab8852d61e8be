#include "probe/loss_copies.h"

#include "probe/cuda_copy.h"
#include "probe/state.h"
#include "probe/torch_layout.h"

namespace torchpulse::probe::loss_copies {
namespace {

constexpr uint32_t kEmptySlot = 0x7FA5'5AA5;  // a signalling NaN, which no arithmetic produces

struct LossSlots {
  volatile uint32_t* bits = nullptr;
  std::vector<int64_t> numbers;
  size_t first = 0, end = 0;  // of those awaited; they only rise
  CudaCopy driver;
  Ref current_stream;  // null unless the driver is open
};
LossSlots& loss_slots = *new LossSlots;

}  // namespace

void use(void* slots, size_t count, PyObject* current_stream) {
  loss_slots = {.bits = static_cast<uint32_t*>(slots), .numbers = std::vector<int64_t>(count)};
  if (slots && current_stream != Py_None && loss_slots.driver.open())
    loss_slots.current_stream = Ref::borrow(current_stream);
}

bool use_kernel() { return loss_slots.current_stream && loss_slots.driver.use_kernel(loss_slots.bits); }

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
  CudaCopy& driver = loss_slots.driver;
  const TensorDevice device = layout.device(tensor);
  if (!loss_slots.current_stream || device.type != kCudaDevice || layout.type(tensor) != kFloat32Type) return false;
  const float* value = layout.first_float(tensor);
  if (!value || !driver.is_current(device.index)) return false;
  const Ref boxed(PyLong_FromLong(device.index));
  const Ref handle = quietly(PyObject_CallFunctionObjArgs(loss_slots.current_stream.get(), boxed.get(), nullptr));
  if (!handle || !PyLong_Check(handle.get())) return false;
  void* stream = PyLong_AsVoidPtr(handle.get());
  if (driver.is_capturing(stream)) return false;
  const int64_t slot = reserve(number);
  if (slot < 0) return false;
  ++state.muted;
  const bool is_queued = driver.queue(loss_slots.bits + slot, value, stream);
  --state.muted;
  if (!is_queued) --loss_slots.end;
  return is_queued;
}

}  // namespace torchpulse::probe::loss_copies
