// Which errors mean that memory ran out.
#pragma once

#include <cstdint>
#include <string_view>

namespace torchpulse {

// `worker`: a DataLoader's worker was killed, or found no shared memory.
enum class Shortage : uint8_t { none, device, host, worker };

// `error` is an exception's type and message, as in the last line of a traceback.
Shortage shortage_in(std::string_view error);

}  // namespace torchpulse
