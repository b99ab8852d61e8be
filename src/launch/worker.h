// A Python process that answers requests, so that a PyTorch that crashes or hangs costs one answer and no more.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/json.h"
#include "base/process.h"

namespace torchpulse {

struct Reply {
  Json value;
  std::string error;  // an exception's text, or how the process ended; empty on success

  bool ok() const { return error.empty(); }
};

// What doctor and bench know of Python. Tests answer it themselves.
using Ask = std::function<Reply(const std::string& call, const Json& arguments)>;

// The other end is torchpulse._guest.rpc.
class Worker {
 public:
  explicit Worker(Command command);

  // Starts the process if none is running. Throws Error if it cannot. A late answer ends the process.
  Reply ask(const std::string& call, const Json& arguments, int64_t timeout_ns);
  std::optional<int> pid() const;

 private:
  void start();
  Reply read_reply(int64_t timeout_ns);
  Reply give_up(const std::string& how);

  Command command_;
  TemporaryFolder folder_;
  Pipe requests_;
  Fd replies_;
  std::unique_ptr<Child> child_;
};

// "was killed by SIGSEGV", "exited with status 1".
std::string describe_exit(const Exit& exit);

// Its last 16 KiB.
std::string end_of_log(const fs::path& log);

// The last line of the file that is not blank; empty if there is none.
std::string last_line_of(const fs::path& log);

}  // namespace torchpulse
