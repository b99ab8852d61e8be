// Numbers for the script's modules and optimizers. An address will not do, since the next model of a sweep often takes
// that of the last. So the probe watches, through a weak reference, for the end of each object that it has numbered.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "probe/object.h"

namespace torchpulse::probe {

struct KnownModule {
  PyTypeObject* type = nullptr;
  uint32_t number = 0;
  std::array<int, 2> calls{};  // without and with gradients, until it is settled
  bool is_model = false;
  uint8_t modes = 0;  // a bit for each way of calling it that has been seen: with gradients or not, training or not
};

// PyTorch counts the writes to a tensor. Those to an optimizer's first parameter show whether the next optimizer finds
// it as this one left it.
struct KnownOptimizer {
  uint32_t number = 0;
  int64_t steps = 0;
  std::optional<int64_t> writes_at_first_step, writes_at_second_step;

  // The parameter has since been reset or loaded, or is another tensor at the same address.
  bool is_superseded(std::optional<int64_t> writes) const {
    if (!writes || !writes_at_first_step || writes_at_second_step <= writes_at_first_step) return false;
    const int64_t in_a_step = *writes_at_second_step - *writes_at_first_step;
    return *writes < *writes_at_second_step || *writes > *writes_at_first_step + steps * in_a_step;
  }
};

struct Identities {
  uint32_t last_number = 0;
  std::unordered_map<PyObject*, KnownModule> modules;
  std::unordered_map<PyObject*, std::shared_ptr<KnownOptimizer>> optimizers;
  // The latest for a first parameter, a count of parameters and a model.
  std::map<std::array<uintptr_t, 3>, std::shared_ptr<KnownOptimizer>> optimizers_by_work;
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

// Call it once for each step. An optimizer that goes on where an earlier one left off keeps that one's number, since a
// script may make a new one for each step or epoch. 0, with the script's exception set, if describing it was
// interrupted.
uint32_t optimizer_number(PyObject* optimizer);

}  // namespace torchpulse::probe
