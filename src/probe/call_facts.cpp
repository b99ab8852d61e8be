#include "probe/call_facts.h"

#include <algorithm>

#include "probe/state.h"

namespace torchpulse::probe {
namespace {

constexpr uint16_t kInt32Type = 3;

PyObject* item_named(PyObject* mapping, PyObject* name) {
  return mapping && PyDict_Check(mapping) ? PyDict_GetItem(mapping, name) : nullptr;
}

// The value itself, or the first tensor directly inside it.
PyObject* first_tensor_in(PyObject* value) {
  if (!value || is_plain_tensor(value)) return value;
  PyObject* item = nullptr;
  if (PyDict_Check(value)) {
    for (Py_ssize_t position = 0; PyDict_Next(value, &position, nullptr, &item);) {
      if (is_plain_tensor(item)) return item;
    }
  } else if (PyTuple_Check(value) && Py_SIZE(value) > 0) {
    item = PyTuple_GetItem(value, 0);
  } else if (PyList_Check(value) && Py_SIZE(value) > 0) {
    item = PyList_GetItem(value, 0);
  }
  return is_plain_tensor(item) ? item : nullptr;
}

// A tokenizer's output is a UserDict.
PyObject* ids_in(PyObject* value) {
  if (!value || is_plain_tensor(value)) return nullptr;
  if (PyDict_Check(value)) return item_named(value, TORCHPULSE_NAME("input_ids"));
  return item_named(stored_attribute(value, TORCHPULSE_NAME("data")).get(), TORCHPULSE_NAME("input_ids"));
}

class TensorBytes {
 public:
  void add(PyObject* value, int depth = 0) {
    constexpr int kDeepest = 8, kMostVisits = 8192;
    if (!value || value == Py_None || depth > kDeepest || ++visits_ > kMostVisits) return;
    if (is_plain_tensor(value)) {
      if (TensorShape::of(value).rank >= 2) total += integer_or(state.tensor.nbytes.of(value).get(), 0);
    } else if (PyTuple_Check(value) || PyList_Check(value)) {
      const auto item = PyTuple_Check(value) ? PyTuple_GetItem : PyList_GetItem;
      for (Py_ssize_t i = 0; i < Py_SIZE(value); ++i) add(item(value, i), depth + 1);
    } else if (PyDict_Check(value)) {
      PyObject* item = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(value, &position, nullptr, &item);) add(item, depth + 1);
    } else if (PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) && !PyCallable_Check(value)) {
      add(quietly(PyObject_GenericGetDict(value, nullptr)).get(), depth + 1);
    }
  }

  int64_t total = 0;

 private:
  int visits_ = 0;
};

}  // namespace

TensorShape TensorShape::of(PyObject* object) {
  TensorShape shape;
  if (!is_plain_tensor(object)) return shape;
  shape.on_gpu = state.now.device_seen && !is_on_cpu(object);
  if (const void* known = layout.tensor_of(object)) {
    const auto lengths = layout.lengths(known);
    shape.rank = lengths.size();
    std::copy(lengths.begin(), lengths.end(), shape.lengths.begin());
    shape.has_integers = layout.type(known) == kInt64Type || layout.type(known) == kInt32Type;
    return shape;
  }
  const Ref lengths = state.tensor.shape.of(object);
  if (!lengths || !PyTuple_Check(lengths.get()) || Py_SIZE(lengths.get()) > std::ssize(shape.lengths)) return shape;
  shape.rank = static_cast<size_t>(Py_SIZE(lengths.get()));
  for (size_t i = 0; i < shape.rank; ++i)
    shape.lengths[i] = integer_or(PyTuple_GetItem(lengths.get(), static_cast<Py_ssize_t>(i)), 0);
  const Ref type = state.tensor.dtype.of(object);
  shape.has_integers = type && (type.get() == state.callbacks.int64.get() || type.get() == state.callbacks.int32.get());
  return shape;
}

CallFacts facts_of(const Invocation& call) {
  CallFacts facts;
  PyObject* input = call.keyword(TORCHPULSE_NAME("decoder_input_ids"));
  facts.is_for_decoder = is_plain_tensor(input);
  if (!facts.is_for_decoder) input = call.keyword(TORCHPULSE_NAME("input_ids"));
  if (!is_plain_tensor(input)) input = ids_in(call.argument(1));
  for (Py_ssize_t i = 1, count = call.argument_count(); i < count; ++i) {
    facts.arguments += call.argument(i) != Py_None;
    if (!is_plain_tensor(input)) input = first_tensor_in(call.argument(i));
  }
  facts.input = TensorShape::of(input);
  facts.has_labels = is_plain_tensor(call.keyword(TORCHPULSE_NAME("labels")));
  return facts;
}

TensorShape output_shape(PyObject* result) {
  PyObject* logits = item_named(result, TORCHPULSE_NAME("logits"));
  return TensorShape::of(logits ? logits : first_tensor_in(result));
}

std::optional<double> timestep_of(const Invocation& call) {
  PyObject* named = call.keyword(TORCHPULSE_NAME("timestep"));
  Ref value = Ref::borrow(named ? named : call.argument(2));
  if (is_plain_tensor(value.get())) {
    const int64_t elements = integer_or(state.tensor.numel.call(value.get()).get(), 0);
    const TensorShape shape = TensorShape::of(value.get());
    if (!is_on_cpu(value.get()) || elements < 1 || (elements > 1 && elements != shape.lengths[0])) return std::nullopt;
    const bool mutes = state.now.thread == PyThreadState_Get();
    const HiddenFromModes hidden;
    state.muted += mutes;
    if (elements > 1) value = quietly(PyObject_GetItem(value.get(), Ref(PyLong_FromLong(0)).get()));
    if (value) value = state.tensor.item.call(value.get());
    if (mutes && state.muted > 0) --state.muted;
  }
  if (value && PyFloat_Check(value.get())) return PyFloat_AsDouble(value.get());
  if (value && PyLong_CheckExact(value.get())) return static_cast<double>(integer_or(value.get(), 0));
  return std::nullopt;
}

int64_t cache_bytes(PyObject* result) {
  TensorBytes bytes;
  if (PyTuple_Check(result)) {
    for (Py_ssize_t i = 1; i < Py_SIZE(result); ++i) bytes.add(PyTuple_GetItem(result, i));
  } else {
    for (PyObject* name :
         {TORCHPULSE_NAME("past_key_values"), TORCHPULSE_NAME("cache"), TORCHPULSE_NAME("cache_params")}) {
      if (bytes.total == 0) bytes.add(item_named(result, name));
    }
  }
  return bytes.total;
}

}  // namespace torchpulse::probe
