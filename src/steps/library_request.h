// One call of generate(), encode() or a pipeline, from what happens inside it.
#pragma once

#include <map>

#include "steps/request_draft.h"

namespace torchpulse {

class LibraryRequest {
 public:
  explicit LibraryRequest(const TimedCall& begin);

  void add(const TimedCall& event);
  bool has_returned() const { return depth_ == 0; }
  // It has given the GPU work and not waited for it.
  bool is_unread() const { return (draft_.request.traits & Request::kUnread) != 0; }
  bool is_empty() const { return draft_.modules.empty() && tokens_ == 0 && !draft_.request.has(Request::kFailed); }
  int64_t end_ns() const { return end_ns_; }
  RequestDraft draft() const;

 private:
  void add_call(const TimedCall& call);
  void add_token(const TimedCall& token);
  void add_end(const TimedCall& end);
  void add_read(const TimedCall& read);

  RequestDraft draft_;
  int depth_ = 0, generating_ = 0;  // open calls of the library's functions, and of generate() among them
  int64_t end_ns_ = 0, last_token_ns_ = 0;
  int64_t sequences_ = 0, width_ = 0, tokens_ = 0;  // the last counts rounds
  int64_t prompt_width_ = 0, earlier_tokens_ = 0;   // of the open generate(), and the output of those before it
  bool token_is_unread_ = false;
  uint32_t last_module_ = 0, reader_ = 0;  // the second is the first that was given tokens
  std::map<uint32_t, int64_t> calls_;      // by module
  CacheSize cache_;
};

}  // namespace torchpulse
