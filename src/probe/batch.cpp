#include "probe/batch.h"

#include <algorithm>

#include "probe/state.h"

namespace torchpulse::probe {
namespace {

// A UserDict, such as a tokenizer's output, keeps its items in `data`; a dataclass keeps them in its __dict__.
Ref fields_of(PyObject* value) {
  const bool simple = value == Py_None || PyLong_Check(value) || PyUnicode_Check(value) || PyFloat_CheckExact(value);
  if (simple || PyCallable_Check(value)) return {};
  return quietly(PyObject_GenericGetDict(value, nullptr));
}

// Returns how many it has read.
int read_lengths(PyObject* tensor, std::span<int64_t> lengths) {
  const void* known = layout.tensor_of(tensor);
  if (const auto listed = known ? layout.lengths(known) : std::span<const int64_t>(); !listed.empty())
    return static_cast<int>(std::copy(listed.begin(), listed.end(), lengths.begin()) - lengths.begin());
  const Ref shape = state.tensor.shape.of(tensor);
  const Py_ssize_t rank = shape && PyTuple_Check(shape.get()) ? std::min(Py_SIZE(shape.get()), std::ssize(lengths)) : 0;
  for (Py_ssize_t i = 0; i < rank; ++i)
    lengths[static_cast<size_t>(i)] = integer_or(PyTuple_GetItem(shape.get(), i), 0);
  return static_cast<int>(rank);
}

}  // namespace

uint32_t Batch::size_of(PyObject* batch, uint32_t expected, Layout& layout) {
  Batch found;
  found.size_only_ = true;
  found.expected_ = expected;
  found.add(batch);
  const auto second =
      static_cast<uint32_t>(found.empty() || found.shapes_[0].rank < 2 ? 0 : found.shapes_[0].lengths[1]);
  // A batch whose two lengths are equal does not show it.
  if (layout == Layout::unknown && expected > 0 && (found.size_ == expected) != (second == expected))
    layout = second == expected ? Layout::time_first : Layout::samples_first;
  return layout == Layout::time_first && second > 0 && second <= expected ? second : found.size_;
}

void Batch::add(PyObject* value, int depth) {
  if (!value || full()) return;
  if (is_plain_tensor(value)) return add_tensor(value);
  if (depth == kMaxNesting) return;
  if (PyTuple_Check(value)) {
    add_items(value, Py_SIZE(value), PyTuple_GetItem, depth);
  } else if (PyList_Check(value)) {
    add_items(value, Py_SIZE(value), PyList_GetItem, depth);
  } else if (PyDict_Check(value)) {
    PyObject* item = nullptr;
    Py_ssize_t position = 0;
    for (int i = 0; i < kMaxItems && PyDict_Next(value, &position, nullptr, &item); ++i) add(item, depth + 1);
  } else if (depth < kMaxNesting - 1) {
    add(fields_of(value).get(), depth);
  }
}

// Samples of different shapes, such as a detector's images, come in a list.
void Batch::add_items(PyObject* sequence, Py_ssize_t count, PyObject* (*item)(PyObject*, Py_ssize_t), int depth) {
  if (depth > 0 && expected_ > 0 && count == expected_) size_ = expected_;
  for (Py_ssize_t i = 0; i < std::min<Py_ssize_t>(count, kMaxItems); ++i) add(item(sequence, i), depth + 1);
}

void Batch::add_tensor(PyObject* tensor) {
  Shape& shape = shapes_[count_];
  shape.rank = read_lengths(tensor, shape.lengths);
  if (shape.rank == 0) return;
  addresses_[count_] = tensor;
  ++count_;
  for (int i = 0; i < shape.rank; ++i) {
    hash_ = (hash_ + static_cast<uint64_t>(shape.lengths[i]) + (i == 0 ? 0x9E37 : 1)) * 0x9E3779B97F4A7C15;
  }
  if (size_ == 0 || (expected_ > 0 && shape.lengths[0] == expected_)) size_ = static_cast<uint32_t>(shape.lengths[0]);
}

std::string Batch::shape_text() const {
  std::string text;
  for (int tensor = 0; tensor < count_; ++tensor) {
    for (int i = 0; i < shapes_[tensor].rank; ++i) {
      text += i > 0 ? "x" : tensor > 0 ? ", " : "";
      text += std::to_string(shapes_[tensor].lengths[i]);
    }
  }
  return text;
}

}  // namespace torchpulse::probe
