// The figures of a rank's requests. docs/inference.md defines them.
#pragma once

#include "base/json_fwd.h"
#include "store/run.h"

namespace torchpulse {

// All but the counts leave out the warm-up, unless there is nothing else.
struct RequestFigures {
  int64_t count = 0, input_tokens = 0, output_tokens = 0;
  std::optional<double> warmup_ms, median_ms, p95_ms;
  std::optional<double> per_s, tokens_per_s;  // of the time in which a request was being worked on
  std::optional<double> first_token_ms, prefill_tokens_per_s, decode_tokens_per_s, bandwidth_share;
  std::optional<int64_t> cache_bytes;  // the largest
  std::optional<double> rounds;        // the median
};

struct RequestKind {
  struct Model {
    std::string name;
    double time_ms = 0, share = 0;  // of a request
  };

  std::string words;  // "one call of GPT2LMHeadModel.generate()"
  RequestFigures figures;
  std::vector<Model> models;
};

struct Requests : RequestFigures {
  std::vector<RequestKind> kinds;  // the one that took the most time comes first
  int64_t failed = 0;              // these are in no other figure
  std::optional<double> idle_s, idle_share;
  bool are_unread = false;  // the script does not wait for the GPU, so no latency is known
  bool are_served = false;  // they come from outside, so a pause between them is no fault
  bool hide_steps = false;  // steps, which are one thread's and hold the pauses, do not describe them
  bool generate = false;    // most of their time is in requests that make tokens
  bool by_library = false;  // and those are calls of a library's function
  bool lack_a_cache = false;
};

// Those outside training that have not failed, in the order of their starts.
std::vector<Request> inference_requests(const Rank& rank);
int64_t failed_requests(const Rank& rank);
// Without the first of each kind, and those that began before that had ended.
std::vector<Request> steady_requests(const std::vector<Request>& requests);

// Absent if there is none outside training.
std::optional<Requests> requests_of(const Rank& rank);

Json requests_json(const std::optional<Requests>& requests);

}  // namespace torchpulse
