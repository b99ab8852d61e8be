// Puts the calls of every thread and task together into requests. docs/inference.md gives the rules.
#pragma once

#include <functional>
#include <set>
#include <unordered_map>

#include "steps/library_request.h"

namespace torchpulse {

class RequestBuilder {
 public:
  using Sink = std::function<void(const RequestDraft&)>;
  explicit RequestBuilder(Sink sink) : sink_(std::move(sink)) {}

  // `time_ns` is that of the row's end.
  void feed(wire::CallRow row, int64_t time_ns);
  // Gives out the requests that nothing can be added to any more.
  void settle(int64_t time_ns);
  // Gives out all but those that are inside a library's function.
  void finish();
  // Forgets the calls that are held, which have turned out to be part of training.
  void drop_calls();

 private:
  // One thread, or one task of asyncio.
  struct Strand {
    std::optional<LibraryRequest> library;
    CallLoop loop;
    std::vector<CallPiece> round;  // one turn through the models of a pipeline
    uint32_t lone_module = 0;      // that made the last request by itself
    int64_t last_ns = 0;
  };

  bool feed_library(Strand& strand, const TimedCall& call);
  void end_library(Strand& strand);
  void end_loop(Strand& strand);
  void add_piece(Strand& strand, const CallPiece& piece);
  void end_round(Strand& strand, bool has_come_round);
  void end_calls(Strand& strand);

  Sink sink_;
  std::unordered_map<int64_t, Strand> strands_;
  std::set<uint32_t> round_starters_;  // modules with which a turn through several has begun twice
  int64_t longest_call_ns_ = 0, requests_ = 0;
};

}  // namespace torchpulse
