#include "probe/intercept.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace torchpulse::probe {
namespace {

using Function = Invocation::Function;
using Convention = Invocation::Convention;

struct BuiltinHead {
  PyObject object;
  PyMethodDef* definition;
};

struct TypeHead {
  PyVarObject object;
  const char* name;
  Py_ssize_t basic_size, item_size;
  void* dealloc;
  Py_ssize_t vectorcall_offset;
};

struct Patch {
  void* place = nullptr;
  PyObject* python_function = nullptr;
  Function original = nullptr;
  Hook hook = nullptr;
  Convention convention = Convention::opaque;
  wire::Call call{};
};

constexpr size_t kMaxPatches = 128;
std::array<Patch, kMaxPatches> patches;

// Every convention passes at most four integer registers, on x86-64 and arm64 alike, so one signature forwards all.
template <size_t Index>
PyObject* thunk(PyObject* self, void* first, void* second, void* third) {
  const Patch& patch = patches[Index];
  return patch.hook({patch.original, self, first, second, third, patch.convention, patch.call});
}

template <size_t... Index>
constexpr std::array<Function, kMaxPatches> make_thunks(std::index_sequence<Index...>) {
  return {thunk<Index>...};
}
constexpr auto kThunks = make_thunks(std::make_index_sequence<kMaxPatches>());

Function read_pointer(const void* place) {
  Function value = nullptr;
  std::memcpy(&value, place, sizeof(value));
  return value;
}

// The kernel does the write, so that a table in read-only memory gives an error and no crash.
bool write_pointer(const Patch& patch, Function value) {
  // From Python 3.12 the interpreter must be told, so that it stops calling the function's code directly.
  static const auto set_vectorcall =
      reinterpret_cast<void (*)(PyObject*, Function)>(dlsym(RTLD_DEFAULT, "PyFunction_SetVectorcall"));
  if (patch.python_function && set_vectorcall) {
    set_vectorcall(patch.python_function, value);
    return true;
  }
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return false;
  constexpr ssize_t kSize = sizeof(value);
  const bool written = write(ends[1], &value, kSize) == kSize && read(ends[0], patch.place, kSize) == kSize;
  close(ends[0]);
  close(ends[1]);
  return written;
}

bool locate_builtin(PyObject* callable, Patch& patch) {
  PyMethodDef* definition = reinterpret_cast<BuiltinHead*>(callable)->definition;
  constexpr int kNeedsFiveRegisters = METH_METHOD;
  if (definition->ml_meth != PyCFunction_GetFunction(callable) || definition->ml_flags & kNeedsFiveRegisters)
    return false;
  patch.place = &definition->ml_meth;
  const int tuple_and_dict = METH_VARARGS | METH_KEYWORDS;
  if ((definition->ml_flags & tuple_and_dict) == tuple_and_dict) patch.convention = Convention::tuple;
  return true;
}

// A new function of the same type shows which value the pointer holds until somebody hooks it.
bool locate_python_function(PyObject* callable, Patch& patch) {
  const auto* type = reinterpret_cast<TypeHead*>(Py_TYPE(callable));
  const Py_ssize_t offset = type->vectorcall_offset;
  if (std::strcmp(type->name, "function") != 0 || offset <= 0 || offset >= type->basic_size) return false;
  const Ref code = attribute(callable, TORCHPULSE_NAME("__code__"));
  const Ref globals = attribute(callable, TORCHPULSE_NAME("__globals__"));
  const Ref closure = attribute(callable, TORCHPULSE_NAME("__closure__"));
  if (!code || !globals || !closure) return false;
  const Ref twin = quietly(PyObject_CallFunctionObjArgs(reinterpret_cast<PyObject*>(Py_TYPE(callable)), code.get(),
                                                        globals.get(), Py_None, Py_None, closure.get(), nullptr));
  patch.place = reinterpret_cast<char*>(callable) + offset;
  patch.python_function = callable;
  patch.convention = Convention::vector;
  return twin && read_pointer(patch.place) &&
         read_pointer(patch.place) == read_pointer(reinterpret_cast<char*>(twin.get()) + offset);
}

}  // namespace

Py_ssize_t Invocation::argument_count() const {
  constexpr size_t kOffsetBit = size_t{1} << (8 * sizeof(size_t) - 1);
  if (convention == Convention::tuple) return Py_SIZE(static_cast<PyObject*>(first));
  if (convention == Convention::opaque) return 0;
  const auto positional = static_cast<Py_ssize_t>(reinterpret_cast<size_t>(second) & ~kOffsetBit);
  return positional + (third ? Py_SIZE(static_cast<PyObject*>(third)) : 0);
}

PyObject* Invocation::argument(Py_ssize_t index) const {
  if (index >= argument_count()) return nullptr;
  return convention == Convention::tuple ? PyTuple_GetItem(static_cast<PyObject*>(first), index)
                                         : static_cast<PyObject**>(first)[index];
}

PyObject* Invocation::keyword(PyObject* name) const {
  auto* names = convention == Convention::vector ? static_cast<PyObject*>(third) : nullptr;
  for (Py_ssize_t i = 0; names && i < Py_SIZE(names); ++i) {
    if (PyUnicode_Compare(PyTuple_GetItem(names, i), name) == 0) return argument(argument_count() - Py_SIZE(names) + i);
  }
  return convention == Convention::tuple && second ? PyDict_GetItem(static_cast<PyObject*>(second), name) : nullptr;
}

bool intercept(PyObject* callable, Hook hook, wire::Call call) {
  Patch patch{.hook = hook, .call = call};
  if (!(PyCFunction_Check(callable) ? locate_builtin(callable, patch) : locate_python_function(callable, patch)))
    return false;
  patch.original = read_pointer(patch.place);
  // A place keeps its thunk for good, since a call may still be inside it when the hook is removed.
  size_t index = 0;
  while (index < kMaxPatches && patches[index].place && patches[index].place != patch.place) ++index;
  if (index == kMaxPatches) return false;
  if (patch.original == kThunks[index]) return true;
  if (!patches[index].place) Py_XINCREF(patch.python_function);
  patches[index] = patch;
  return write_pointer(patch, kThunks[index]);
}

void remove_intercepts() {
  for (size_t index = 0; index < kMaxPatches && patches[index].place; ++index) {
    if (read_pointer(patches[index].place) == kThunks[index]) write_pointer(patches[index], patches[index].original);
  }
}

}  // namespace torchpulse::probe
