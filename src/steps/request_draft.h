// A request while it is put together.
#pragma once

#include <algorithm>

#include "steps/call_loop.h"

namespace torchpulse {

struct RequestDraft {
  Request request;
  uint32_t entry = 0;             // the name of the library's function that it is a call of, or 0
  std::vector<uint32_t> modules;  // those of Request::model_ns, in the order of their first calls

  // Models beyond those that can be listed count as the last.
  void add_time(uint32_t module, int64_t time_ns) {
    auto index = static_cast<size_t>(std::find(modules.begin(), modules.end(), module) - modules.begin());
    if (index == modules.size() && index < Request::kMaxModels) modules.push_back(module);
    request.model_ns[std::min(index, Request::kMaxModels - 1)] += time_ns;
  }
};

}  // namespace torchpulse
