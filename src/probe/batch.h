#pragma once

#include <array>

#include "probe/object.h"

namespace torchpulse::probe {

// The tensors in a model's arguments or a loader's batch, which may be nested in tuples, lists and mappings.
class Batch {
 public:
  // The samples in a loader's batch: `expected`, unless that is 0, if a tensor or an inner list is as long, and
  // otherwise the first tensor's length. The first batch that shows it sets `layout`, which then holds for short ones.
  enum class Layout : uint8_t { unknown, samples_first, time_first };
  static uint32_t size_of(PyObject* batch, uint32_t expected, Layout& layout);

  void add(PyObject* value, int depth = 0);

  // The first tensor's length, or 0.
  uint32_t size() const { return size_; }
  uint64_t shape_hash() const { return hash_; }
  std::array<const void*, 4> addresses() const { return addresses_; }
  bool empty() const { return count_ == 0; }
  // As "32x512, 32".
  std::string shape_text() const;

 private:
  static constexpr int kMaxTensors = 4, kMaxDimensions = 6, kMaxItems = 8, kMaxNesting = 3;

  bool full() const { return count_ == kMaxTensors || (size_only_ && size_ > 0 && (!expected_ || size_ == expected_)); }
  void add_items(PyObject* sequence, Py_ssize_t count, PyObject* (*item)(PyObject*, Py_ssize_t), int depth);
  void add_tensor(PyObject* tensor);

  bool size_only_ = false;
  uint32_t size_ = 0, expected_ = 0;
  uint64_t hash_ = 0;
  int count_ = 0;
  std::array<const void*, kMaxTensors> addresses_{};
  struct Shape {
    int rank;
    int64_t lengths[kMaxDimensions];
  } shapes_[kMaxTensors];
};

}  // namespace torchpulse::probe
