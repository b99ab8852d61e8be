// Names each module by its path from its model, as in "GPT.blocks.*.mlp". It runs no Python code.
#pragma once

#include <unordered_map>

#include "probe/object.h"

namespace torchpulse::probe {

// Numbered children of one class get one name: `*`, or `Linear*` if their container also holds others.
class LayerNames {
 public:
  // The path, a line break, and the class. A module that is in no model seen so far is a model itself.
  const std::string& of(PyObject* module);

 private:
  struct Named {
    PyTypeObject* type;
    std::string name;
  };

  void add(PyObject* module, const std::string& path, int depth);

  std::unordered_map<PyObject*, Named> names_;
};

}  // namespace torchpulse::probe
