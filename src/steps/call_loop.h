// Finds a decoding or denoising loop in the successive calls of one thread or task.
#pragma once

#include <vector>

#include "store/run.h"
#include "wire/tables.h"

namespace torchpulse {

struct TimedCall {
  wire::CallRow row;
  int64_t start_ns = 0, end_ns = 0;  // on a GPU it ends with the wait that follows it

  bool has(int64_t trait) const { return (row.traits & trait) != 0; }
};

// One call, or one whole loop of calls, of one model.
struct CallPiece {
  uint32_t module = 0;
  int64_t model_ns = 0;
  Request request;  // that it would be alone
};

// A cache is measured only now and then, and grows evenly in between.
class CacheSize {
 public:
  void add(int64_t round, int64_t bytes);
  int64_t at(int64_t round) const;

 private:
  int64_t round_ = 0, bytes_ = 0, growth_ = 0;
};

class CallLoop {
 public:
  // Whether `call` may be the next round after those that are held.
  bool goes_on_with(const TimedCall& call) const;
  void add(const TimedCall& call) { calls_.push_back(call); }
  // Null if none is held.
  TimedCall* last() { return calls_.empty() ? nullptr : &calls_.back(); }
  // Those that are held, as one loop or as single calls.
  std::vector<CallPiece> take();

 private:
  bool decodes(const wire::CallRow& row) const;
  bool denoises(const wire::CallRow& row) const;

  std::vector<TimedCall> calls_;
};

// A longer pause ends whatever a thread was working on.
constexpr int64_t kLongestPauseInRequest = 1'000'000'000;

// The Request::Trait bits that a call gives its request.
uint32_t request_traits(const wire::CallRow& row);

}  // namespace torchpulse
