#pragma once

#include "base/json.h"
#include "store/run.h"

namespace torchpulse {

inline Json location_json(const std::optional<Location>& location) {
  return location ? Json{{"file", location->file}, {"line", location->line}} : Json();
}

}  // namespace torchpulse
