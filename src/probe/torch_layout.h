// Reads PyTorch's C++ tensors without linking to PyTorch, and without calling it.
//
// Where their fields lie differs between releases and compilers. So each is found in a tensor whose contents are known,
// and nothing is read until all have been found.
#pragma once

#include <cstring>

#include "probe/object.h"
#include "trace/operator_cost.h"

namespace torchpulse::probe {

// The numbers of c10::DeviceType and c10::ScalarType that matter here. They are part of PyTorch's file format.
constexpr int8_t kCpuDevice = 0, kCudaDevice = 1, kMpsDevice = 13, kMetaDevice = 14;
constexpr uint16_t kInt64Type = 4, kFloat32Type = 6;

struct TensorDevice {
  int8_t type = kCpuDevice, index = -1;
  bool operator==(const TensorDevice&) const = default;
};

template <typename T>
T field_at(const void* object, size_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(object) + offset, sizeof(T));
  return value;
}

// A `tensor` here is a c10::TensorImpl, and a `storage` a c10::StorageImpl.
class TorchLayout {
 public:
  // _devices/operator_trace.py makes these.
  struct Samples {
    PyObject* python_tensor;  // of 3 x 5 x 7 float32 on the CPU
    const void *tensor, *storage, *data;
    const void* meta_tensor;
    PyObject *take_weak_reference, *free_weak_reference;  // of that storage; the second takes its address
  };

  bool learn(const Samples& samples);
  bool is_known() const { return is_known_; }

  // Null unless the layout is known and `object`, which is a plain tensor, lies on a device with ordinary tensors.
  const void* tensor_of(PyObject* object) const {
    const void* tensor = is_known_ ? field_at<const void*>(object, in_object_) : nullptr;
    if (!tensor || !field_at<const void*>(tensor, storage_)) return nullptr;
    const int8_t type = device(tensor).type;
    return type == kCpuDevice || type == kCudaDevice || type == kMpsDevice ? tensor : nullptr;
  }

  TensorDevice device(const void* tensor) const { return field_at<TensorDevice>(tensor, device_); }
  uint16_t type(const void* tensor) const { return field_at<uint16_t>(tensor, rank_ + kType); }
  int64_t elements(const void* tensor) const { return field_at<int64_t>(tensor, rank_ + kElements); }
  // Empty also if there are more than five.
  std::span<const int64_t> lengths(const void* tensor) const {
    const auto rank = field_at<size_t>(tensor, rank_);
    const auto* first = reinterpret_cast<const int64_t*>(static_cast<const char*>(tensor) + rank_) + 1;
    return {first, rank <= kMostLengths ? rank : 0};
  }
  // Of a float32 tensor that has a storage. Null if that has no memory.
  const float* first_float(const void* tensor) const {
    const auto* data = field_at<const float*>(field_at<const void*>(tensor, storage_), data_);
    return data ? data + field_at<int64_t>(tensor, rank_ + kStorageOffset) : nullptr;
  }
  trace::TensorFacts facts(const void* tensor, TensorDevice wanted) const;

  // A weak reference keeps a storage's address, and not its memory. The caller must hold a tensor of it.
  void take_weak_reference(const void* storage) const;
  bool is_alive(const void* storage) const;
  // It needs the GIL.
  void free_weak_reference(const void* storage) const;

 private:
  // From the rank: five lengths and five strides, the offset in the storage, the elements and the data type.
  static constexpr size_t kMostLengths = 5, kStorageOffset = 88, kElements = 96, kType = 104;

  bool learn_weak_count(const Samples& samples);

  bool is_known_ = false;
  size_t in_object_ = 0;                          // of the Python object
  size_t storage_ = 0, rank_ = 0, device_ = 0;    // of a tensor
  size_t data_ = 0, bytes_ = 0, weak_count_ = 0;  // of a storage
  PyObject* free_weak_reference_ = nullptr;
};

inline TorchLayout layout;

}  // namespace torchpulse::probe
