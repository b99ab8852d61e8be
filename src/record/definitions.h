#pragma once

#include <unordered_map>

#include "store/run.h"

namespace torchpulse {

// What the probe has defined by number.
struct Definitions {
  struct Model {
    std::string type;
    std::string caller;  // the class of the module whose method called it, if any
    int64_t parameters = 0;
  };

  std::unordered_map<uint32_t, Location> sites;
  std::unordered_map<uint32_t, std::string> names;
  std::map<uint32_t, Model> models;

  std::string name(uint32_t number) const {
    const auto found = names.find(number);
    return found == names.end() ? "" : found->second;
  }
};

}  // namespace torchpulse
