#include "probe/torch_layout.h"

#include <algorithm>

namespace torchpulse::probe {
namespace {

// In every release, a count of 32 bits or the lower half of a wider one follows the table of virtual functions.
constexpr size_t kStrongCount = 8;

// The first word, of so many after the object's first, from which on it holds `value`. 0 if there is none.
template <typename T>
size_t offset_of(const void* object, size_t words, const T& value) {
  for (size_t offset = 8; offset <= 8 * words; offset += 8) {
    if (field_at<T>(object, offset) == value) return offset;
  }
  return 0;
}

uint32_t* count_at(const void* storage, size_t offset) {
  return reinterpret_cast<uint32_t*>(const_cast<char*>(static_cast<const char*>(storage)) + offset);
}

struct ElementType {
  int64_t bytes;
  Arithmetic arithmetic = Arithmetic::other;
};

ElementType element_type(uint16_t number) {
  using enum Arithmetic;
  static constexpr std::array<ElementType, 16> kTypes = {{{1},
                                                          {1, eight_bit},
                                                          {2},
                                                          {4},
                                                          {8},
                                                          {2, half},
                                                          {4, float32},
                                                          {8, float64},
                                                          {4},
                                                          {8},
                                                          {16},
                                                          {1},
                                                          {1},
                                                          {1},
                                                          {4},
                                                          {2, half}}};
  return number < kTypes.size() ? kTypes[number] : ElementType{1, eight_bit};
}

}  // namespace

bool TorchLayout::learn(const Samples& samples) {
  constexpr int64_t kSampleElements = int64_t{3} * 5 * 7;
  if (is_known_) return true;
  in_object_ = offset_of(samples.python_tensor, 3, samples.tensor);
  storage_ = offset_of(samples.tensor, 4, samples.storage);
  rank_ = offset_of(samples.tensor, 10, std::array<int64_t, 4>{3, 3, 5, 7});
  data_ = offset_of(samples.storage, 4, samples.data);
  bytes_ = offset_of(samples.storage, 8, 4 * kSampleElements);
  if (in_object_ == 0 || storage_ == 0 || rank_ == 0 || data_ == 0 || bytes_ == 0) return false;
  if (elements(samples.tensor) != kSampleElements || type(samples.tensor) != kFloat32Type) return false;
  if (first_float(samples.tensor) != samples.data) return false;
  // An optional device follows the data type, with its flag before or after it.
  for (device_ = rank_ + kType + 2; device_ < rank_ + kType + 4; ++device_) {
    if (device(samples.tensor) == TensorDevice() && device(samples.meta_tensor).type == kMetaDevice)
      return is_known_ = learn_weak_count(samples);
  }
  return false;
}

bool TorchLayout::learn_weak_count(const Samples& samples) {
  using Counts = std::array<uint32_t, 4>;
  auto expected = field_at<Counts>(samples.storage, kStrongCount);
  const Ref address = quietly(PyObject_CallNoArgs(samples.take_weak_reference));
  if (!address) return false;
  const auto raised = field_at<Counts>(samples.storage, kStrongCount);
  quietly(PyObject_CallFunctionObjArgs(samples.free_weak_reference, address.get(), nullptr));
  const auto index =
      static_cast<size_t>(std::mismatch(expected.begin(), expected.end(), raised.begin()).first - expected.begin());
  if (index == 0 || index == expected.size() || expected[0] == 0 || expected[0] > 16) return false;
  ++expected[index];
  weak_count_ = kStrongCount + 4 * index;
  free_weak_reference_ = Ref::borrow(samples.free_weak_reference).release();
  return raised == expected;
}

trace::TensorFacts TorchLayout::facts(const void* tensor, TensorDevice wanted) const {
  const auto* storage = field_at<const void*>(tensor, storage_);
  // A wrapper, such as a DTensor, has a storage without memory.
  if (!storage || !field_at<const void*>(storage, data_)) return {};
  const TensorDevice its = device(tensor);
  if (its.type != wanted.type || (its.type == kCudaDevice && its.index != wanted.index)) return {};
  const ElementType element = element_type(type(tensor));
  trace::TensorFacts facts{.storage = storage,
                           .storage_bytes = std::max<int64_t>(field_at<int64_t>(storage, bytes_), 0),
                           .elements = std::max<int64_t>(elements(tensor), 0),
                           .element_bytes = element.bytes,
                           .arithmetic = element.arithmetic};
  for (const int64_t length : lengths(tensor)) facts.lengths[static_cast<size_t>(facts.rank++)] = length;
  return facts;
}

void TorchLayout::take_weak_reference(const void* storage) const {
  __atomic_add_fetch(count_at(storage, weak_count_), 1, __ATOMIC_ACQ_REL);
}

void TorchLayout::free_weak_reference(const void* storage) const {
  const Ref address = quietly(PyLong_FromVoidPtr(const_cast<void*>(storage)));
  if (address) quietly(PyObject_CallFunctionObjArgs(free_weak_reference_, address.get(), nullptr));
}

bool TorchLayout::is_alive(const void* storage) const {
  return __atomic_load_n(count_at(storage, kStrongCount), __ATOMIC_RELAXED) > 0;
}

}  // namespace torchpulse::probe
