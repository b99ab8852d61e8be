#pragma once

#include <unordered_map>

#include "store/run.h"

namespace torchpulse::steps {

// Learns which lines and named phases the loop runs again and again after its mark. A segment's last step ends with
// the last of those, so that it holds an epoch's evaluation and checkpoint, but not the plots that follow the loop.
class RegularCalls {
 public:
  enum class Kind : uint8_t { line, named_phase };

  // `part` numbers the step parts of the process. True if enough earlier parts made this call too.
  bool add(Kind kind, uint32_t number, Phase phase, int64_t part) {
    constexpr size_t kMaxKnown = 65536;
    if (seen_.size() > kMaxKnown) seen_.clear();
    Seen& seen = seen_[uint64_t{number} << 1 | static_cast<uint64_t>(kind)];
    if (seen.last_part != part && seen.last_part >= 0) ++seen.earlier_parts;
    seen.last_part = part;
    // Any other call needs two earlier parts, since a line may run once as the loop starts and once after it.
    const bool is_rare_work = phase == Phase::checkpoint || phase == Phase::evaluation;
    return seen.earlier_parts >= (is_rare_work ? 1 : 2);
  }

 private:
  struct Seen {
    int64_t last_part = -1;
    int64_t earlier_parts = 0;
  };

  std::unordered_map<uint64_t, Seen> seen_;
};

}  // namespace torchpulse::steps
