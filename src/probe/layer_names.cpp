#include "probe/layer_names.h"

#include <algorithm>
#include <vector>

namespace torchpulse::probe {
namespace {

std::string class_name_of(PyObject* object) {
  return text_of(attribute(reinterpret_cast<PyObject*>(Py_TYPE(object)), TORCHPULSE_NAME("__name__")).get());
}

std::vector<std::pair<std::string, PyObject*>> children_of(PyObject* module) {
  std::vector<std::pair<std::string, PyObject*>> children;
  const Ref table = stored_attribute(module, TORCHPULSE_NAME("_modules"));
  PyObject *key = nullptr, *child = nullptr;
  for (Py_ssize_t position = 0;
       table && PyDict_Check(table.get()) && PyDict_Next(table.get(), &position, &key, &child);) {
    if (child != Py_None) children.emplace_back(text_of(key), child);
  }
  return children;
}

std::string without_number(const std::string& key) { return key.substr(0, key.find_last_not_of("0123456789") + 1); }

// As "layer_0" to "layer_11" in a container of their own. Attributes such as "fc1" and "fc2" differ in their job.
bool are_named_blocks(const std::vector<std::pair<std::string, PyObject*>>& children) {
  return children.size() > 1 && !children_of(children[0].second).empty() &&
         std::all_of(children.begin(), children.end(), [&children](const auto& child) {
           return without_number(child.first) == without_number(children[0].first) &&
                  Py_TYPE(child.second) == Py_TYPE(children[0].second);
         });
}

}  // namespace

const std::string& LayerNames::of(PyObject* module) {
  const auto known = names_.find(module);
  if (known != names_.end() && known->second.type == Py_TYPE(module)) return known->second.name;
  // A wrapper, such as torch.compile's or DistributedDataParallel, goes by the name of its model.
  PyObject* model = module;
  const auto is_wrapper = [](const auto& children) {
    return children.size() == 1 && (children[0].first == "_orig_mod" || children[0].first == "module");
  };
  for (int depth = 0; depth < 4 && is_wrapper(children_of(model)); ++depth) model = children_of(model)[0].second;
  add(model, class_name_of(model), 0);
  for (PyObject* wrapper = module; wrapper != model; wrapper = children_of(wrapper)[0].second)
    names_[wrapper] = {Py_TYPE(wrapper), names_[model].name};
  return names_[module].name;
}

void LayerNames::add(PyObject* module, const std::string& path, int depth) {
  constexpr int kDeepest = 32;
  names_[module] = {Py_TYPE(module), path + '\n' + class_name_of(module)};
  const auto children = children_of(module);
  std::unordered_map<PyTypeObject*, size_t> counts;
  for (const auto& child : children) ++counts[Py_TYPE(child.second)];
  const bool are_blocks = are_named_blocks(children);
  for (const auto& [key, child] : children) {
    const auto known = names_.find(child);
    if (depth == kDeepest || (known != names_.end() && known->second.type == Py_TYPE(child))) continue;
    const std::string stem = without_number(key);
    const size_t alike = stem.empty() || are_blocks ? counts[Py_TYPE(child)] : 1;
    add(child, path + '.' + (alike == 1 ? key : (alike == children.size() ? stem : class_name_of(child)) + '*'),
        depth + 1);
  }
}

}  // namespace torchpulse::probe
