#pragma once

#include <deque>
#include <list>

#include "base/clock.h"
#include "base/process.h"

namespace torchpulse {

// Runs one shell command of the user's again and again in the background, each time with another text on its stdin.
// Its input and output are unnamed files, so whatever it does it cannot block us, or hold a pipe of ours open.
class CommandQueue {
 public:
  struct Limits {
    int64_t turn_ns = 2 * kSecond;     // a call holds up the next one for so long at most
    int64_t life_ns = 60 * kSecond;    // and is then killed
    int64_t ending_ns = 10 * kSecond;  // finish() waits so long for all of them together
  };
  struct Outcome {
    std::string output;
    std::string failure;  // such as "exited with 3"; empty if it went well
  };

  CommandQueue(std::string command, Limits limits) : command_(std::move(command)), limits_(limits) {}

  void add(std::string input) { waiting_.push_back(std::move(input)); }
  // Starts what is due, and returns the calls that have ended. It never waits.
  std::vector<Outcome> advance();
  // Runs the rest.
  std::vector<Outcome> finish();

 private:
  struct Call {
    Call(const std::string& command, const std::string& input);

    Fd output;
    Child child;
    int64_t start_ns = now_ns();
  };

  std::vector<Outcome> advance(int64_t turn_ns, bool out_of_time);

  std::string command_;
  Limits limits_;
  std::deque<std::string> waiting_;
  std::list<Call> running_;
};

}  // namespace torchpulse
