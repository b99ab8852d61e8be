// What the probe asks of a plain tensor.
#pragma once

#include "probe/object.h"

namespace torchpulse::probe {

// A TorchFunctionMode is the script's code, and sees every call on a tensor. While one of these lives, none does.
class HiddenFromModes {
 public:
  // PyTorch's check for an active mode, and its context manager that switches modes off. They are set once the script
  // has entered a mode, so that other scripts do not pay for the check.
  static inline PyObject* is_mode_enabled = nullptr;
  static inline PyObject* guard_type = nullptr;

  HiddenFromModes() {
    if (guard_type) enter();
  }
  HiddenFromModes(const HiddenFromModes&) = delete;
  HiddenFromModes& operator=(const HiddenFromModes&) = delete;
  ~HiddenFromModes() {
    if (guard_) leave();
  }

 private:
  [[gnu::cold]] void enter() {
    if (quietly(PyObject_CallNoArgs(is_mode_enabled)).get() != Py_True) return;
    guard_ = quietly(PyObject_CallNoArgs(guard_type));
    if (guard_) call_method(guard_.get(), TORCHPULSE_NAME("__enter__"));
  }
  [[gnu::cold]] void leave() {
    const HeldError held;
    quietly(PyObject_CallMethodObjArgs(guard_.get(), TORCHPULSE_NAME("__exit__"), Py_None, Py_None, Py_None, nullptr));
  }

  Ref guard_;
};

// A C-level property or method of a type, looked up once: a step's own work pushes Python's tables out of the cache.
class Member {
 public:
  Member() = default;
  Member(PyObject* type, const char* name) : descriptor_(quietly(PyObject_GetAttrString(type, name))) {
    if (descriptor_) get_ = reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(descriptor_.get()), Py_tp_descr_get));
  }
  Ref of(PyObject* object) const {
    const HiddenFromModes hidden;
    return get_ ? quietly(get_(descriptor_.get(), object, nullptr)) : Ref();
  }
  Ref call(PyObject* object) const {
    const HiddenFromModes hidden;
    return descriptor_ ? quietly(PyObject_CallFunctionObjArgs(descriptor_.get(), object, nullptr)) : Ref();
  }

 private:
  Ref descriptor_;
  descrgetfunc get_ = nullptr;
};

struct TensorMembers {
  TensorMembers() = default;
  explicit TensorMembers(PyObject* type)
      : shape(type, "shape"),
        dtype(type, "dtype"),
        is_cpu(type, "is_cpu"),
        nbytes(type, "nbytes"),
        grad_fn(type, "grad_fn"),
        version(type, "_version"),
        numel(type, "numel"),
        item(type, "item"),
        detach(type, "detach") {}

  Member shape, dtype, is_cpu, nbytes, grad_fn, version, numel, item, detach;
};

}  // namespace torchpulse::probe
