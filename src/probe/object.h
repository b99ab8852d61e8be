// Python objects, through the limited API. The helpers swallow errors: a guest does not raise.
#pragma once

#include <Python.h>

#include <cstdint>
#include <string>
#include <utility>

namespace torchpulse::probe {

// An owned reference, or null.
class Ref {
 public:
  Ref() = default;
  explicit Ref(PyObject* owned) : object_(owned) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  static Ref borrow(PyObject* object) {
    Py_XINCREF(object);
    return Ref(object);
  }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  PyObject* object_ = nullptr;
};

// An interned string, made once.
#define TORCHPULSE_NAME(text)                                       \
  ([] {                                                             \
    static PyObject* const name = PyUnicode_InternFromString(text); \
    return name;                                                    \
  }())

inline Ref quietly(PyObject* result) {
  if (!result) PyErr_Clear();
  return Ref(result);
}

inline Ref attribute(PyObject* object, PyObject* name) {
  return object ? quietly(PyObject_GetAttr(object, name)) : Ref();
}

// From the object's own dictionary, so that no property or __getattr__ of the script's runs.
inline Ref stored_attribute(PyObject* object, PyObject* name) {
  const Ref fields = object ? quietly(PyObject_GenericGetDict(object, nullptr)) : Ref();
  return Ref::borrow(fields && PyDict_Check(fields.get()) ? PyDict_GetItem(fields.get(), name) : nullptr);
}

inline Ref call_method(PyObject* object, PyObject* name) {
  return quietly(PyObject_CallMethodObjArgs(object, name, nullptr));
}

inline int64_t integer_or(PyObject* object, int64_t fallback) {
  if (!object || !PyLong_Check(object)) return fallback;
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow ? fallback : value;
}

inline std::string text_of(PyObject* object) {
  if (!object || !PyUnicode_Check(object)) return "";
  const Ref bytes = quietly(PyUnicode_AsEncodedString(object, "utf-8", "backslashreplace"));
  return bytes ? std::string(PyBytes_AsString(bytes.get()), static_cast<size_t>(PyBytes_Size(bytes.get()))) : "";
}

inline PyObject* new_none() { return Ref::borrow(Py_None).release(); }

// A function without arguments, as one of a module.
template <void (*Action)()>
PyObject* py_action(PyObject*, PyObject*) {
  Action();
  return new_none();
}

template <bool (*Question)()>
PyObject* py_question(PyObject*, PyObject*) {
  return PyBool_FromLong(Question());
}

// Sets the script's own exception aside while a hook works.
class HeldError {
 public:
  HeldError() { PyErr_Fetch(&type_, &value_, &traceback_); }
  HeldError(const HeldError&) = delete;
  HeldError& operator=(const HeldError&) = delete;
  ~HeldError() { PyErr_Restore(type_, value_, traceback_); }

 private:
  PyObject *type_, *value_, *traceback_;
};

}  // namespace torchpulse::probe
