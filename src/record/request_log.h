// Stores the requests of one process.
#pragma once

#include <deque>
#include <set>

#include "record/definitions.h"
#include "steps/request_builder.h"
#include "store/progress.h"
#include "store/writer.h"

namespace torchpulse {

class RequestLog {
 public:
  RequestLog(RunWriter& writer, int process, const Definitions& definitions);
  RequestLog(const RequestLog&) = delete;
  RequestLog& operator=(const RequestLog&) = delete;

  void add_calls(std::string_view rows, int64_t time_ns);
  // Calls between two backward passes are part of training, and need not be stored.
  void note_backward();
  void write(int64_t time_ns);
  void finish();

  // Of the latest requests. Absent if there has been none since the last backward pass.
  std::optional<RequestPace> pace() const;

 private:
  std::string kind_of(const RequestDraft& draft);
  void store();

  RunWriter& writer_;
  int process_;
  const Definitions& definitions_;
  RequestBuilder builder_;
  std::vector<RequestDraft> ended_;
  std::set<std::string> kinds_;
  std::deque<Request> latest_;
  int64_t count_ = 0;
  bool has_trained_ = false;
};

}  // namespace torchpulse
