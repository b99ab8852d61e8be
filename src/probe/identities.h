// Numbers for the script's modules and optimizers. An address will not do, since the next model of a sweep often takes
// that of the last. So the probe watches, through a weak reference, for the end of each object that it has numbered.
#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "probe/object.h"

namespace torchpulse::probe {

struct KnownModule {
  PyTypeObject* type = nullptr;
  uint32_t number = 0;
  std::array<int, 2> calls{};  // without and with gradients, until it is settled
  bool is_model = false;
};

struct Identities {
  uint32_t last_number = 0;
  std::unordered_map<PyObject*, KnownModule> modules;
  std::unordered_map<PyObject*, uint32_t> optimizers;
  std::map<std::array<uintptr_t, 3>, uint32_t> optimizers_by_work;
  uint32_t latest_with_gradients = 0;  // a model's number
  std::unordered_map<PyObject*, Ref> weak_references;
};

// Once `object` has gone, the probe forgets all that it holds under its address. False if it cannot be watched.
bool forget_at_its_end(PyObject* object);

// The entry of a module, or of anything else that is called as a model.
KnownModule& known_module(PyObject* module);

// The module is described on its first call, and once more when its settings have settled. Null, with the script's
// exception set, if that was interrupted.
const KnownModule* described_module(PyObject* module, bool gradients);

// An optimizer keeps the number of an earlier one that updated the same model, since a script may make a new one for
// each step or epoch. 0, with the script's exception set, if describing it was interrupted.
uint32_t optimizer_number(PyObject* optimizer);

}  // namespace torchpulse::probe
