#pragma once

#include <deque>
#include <functional>

#include "base/clock.h"
#include "base/json_fwd.h"
#include "base/process.h"
#include "sensors/apple/fetch/parts.h"

namespace torchpulse::apple {

struct ChildOptions {
  fs::path program;  // takes the verb sensor-process
  Scope scope = Scope::decoded;
  std::map<std::string, std::string> environment;
  int64_t open_timeout_ns = 20 * kSecond;
  int64_t read_timeout_ns = 5 * kSecond;
  int64_t first_retry_ns = kSecond;  // doubles with each failure
};

// One sensor process and the parts that it reads. sensor_process.h has the protocol. No call here blocks.
class SensorChild {
 public:
  using LineHandler = std::function<void(const Part&, Json line)>;

  struct Failure {
    const Part* part;
    std::string reason;
  };

  SensorChild(const ChildOptions& options, std::vector<const Part*> parts, int failures);
  SensorChild(const SensorChild&) = delete;
  SensorChild& operator=(const SensorChild&) = delete;
  ~SensorChild();

  // Starts the child when that is due, and hands on the lines that have come. After a failure it goes on without
  // the part to blame.
  std::optional<Failure> pump(const LineHandler& handler);
  // Asks for a sample. False if the child is not running, or is still at work.
  bool request();

  int answers_fd() const { return pipes_ ? pipes_->answers.read.get() : -1; }
  bool at_work() const { return !awaited_.empty(); }
  // A retry does not count: its part already has a reason to be absent.
  bool discovering() const { return failures_ == 0 && !parts_.empty() && !opened_; }
  bool finished() const { return parts_.empty(); }
  int failures() const { return failures_; }

 private:
  struct Pipes {
    Pipe requests;  // we keep its reading end too, so that writing to a dead child raises no SIGPIPE
    Pipe answers;
  };

  void start();
  void stop();
  bool receive(const LineHandler& handler);
  void take_line(std::string_view text, const LineHandler& handler);
  std::optional<Failure> fail(const std::string& reason);

  const ChildOptions& options_;
  std::vector<const Part*> parts_;
  int failures_;
  int64_t start_ns_;

  std::unique_ptr<Child> child_;
  std::optional<Pipes> pipes_;
  std::deque<const Part*> awaited_;
  std::string received_;
  int64_t progress_ns_ = 0;
  bool opened_ = false;
};

}  // namespace torchpulse::apple
