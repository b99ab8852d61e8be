// Arguments that a kernel for MPS rejects.
#pragma once

#include <optional>
#include <string_view>

#include "base/json_fwd.h"
#include "knowledge/release.h"

namespace torchpulse::check {

struct KernelLimit {
  std::string_view stems;  // of the operators, separated by spaces; empty for all
  Release since;
  std::optional<Release> lifted;
  const char* message;  // part of PyTorch's error, which a test looks for in its builds for macOS; empty if it has none
  bool (*rejects)(const Json& arguments);
  const char* what;
  const char* remedy;
};

// `arguments` go by their names in the operator's schema, with "result" added. A tensor is {dtype, shape, layout},
// and has "on_cpu" if it is not on the GPU.
const KernelLimit* broken_limit(std::string_view overload, const Json& arguments, Release installed);

}  // namespace torchpulse::check
