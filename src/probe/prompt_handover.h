// Python makes a thread that waits for the GIL wait 5 ms before the holder must let go. Shorter stretches of Python end
// first, at the next operator of PyTorch's, and a sample would blame that operator's line for them. So just before a
// sample the interval is shortened, and at the sample it is put back. Each function needs the GIL.
#pragma once

#include "probe/object.h"

namespace torchpulse::probe {

class PromptHandover {
 public:
  bool is_on() const { return usual_s_ > 0; }

  void begin() {
    if (is_on()) return;
    const double usual_s = interval_s();
    if (usual_s > 2 * kShortS && set_interval(kShortS)) usual_s_ = usual_s;
  }

  // An interval that the script has set meanwhile stays.
  void end() {
    if (is_on() && interval_s() < kShortS + kRoundingS && interval_s() > kShortS - kRoundingS) set_interval(usual_s_);
    usual_s_ = 0;
  }

 private:
  static constexpr double kShortS = 27e-6;
  static constexpr double kRoundingS = 0.5e-6;  // Python cuts an interval down to whole microseconds

  // Null if the script has replaced it.
  static PyObject* builtin(const char* name) {
    PyObject* function = PySys_GetObject(name);
    return function && PyCFunction_Check(function) ? function : nullptr;
  }

  static double interval_s() {
    PyObject* get = builtin("getswitchinterval");
    const Ref value = get ? quietly(PyObject_CallNoArgs(get)) : Ref();
    return value && PyFloat_Check(value.get()) ? PyFloat_AsDouble(value.get()) : 0;
  }

  static bool set_interval(double seconds) {
    PyObject* set = builtin("setswitchinterval");
    const Ref value = quietly(PyFloat_FromDouble(seconds + kRoundingS));
    return set && value && quietly(PyObject_CallFunctionObjArgs(set, value.get(), nullptr));
  }

  double usual_s_ = 0;
};

}  // namespace torchpulse::probe
