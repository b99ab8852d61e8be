#pragma once

#include <csignal>
#include <cstdint>
#include <map>

#include "base/process.h"

namespace torchpulse {

// Wakes a poll() when a child ends.
class ChildWatch {
 public:
  ChildWatch();
  ChildWatch(const ChildWatch&) = delete;
  ChildWatch& operator=(const ChildWatch&) = delete;
  ~ChildWatch();

  int fd() const { return pipe_.read.get(); }
  void clear() const;

 private:
  Pipe pipe_;
  struct sigaction before_ {};
};

// Makes the command get each signal once, as it would without us in front of it.
//
// Ctrl-C and `kill -- -GROUP` reach the command directly, and `kill PID` reaches only us. A signal does not say which
// it was, so a witness in the same process group blocks every signal and is asked whether it has this one too.
class SignalRelay {
 public:
  // Call it before any thread starts, since it forks.
  SignalRelay();
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay();

  // What has come so far cannot have reached the command.
  void command_is_starting();
  void pass_on(const Child& child);

  // Whether Ctrl-Z has stopped the command. One that handles or ignores the signal runs on, and so do we.
  bool has_suspended(const Child& child) const;
  // Stops us too, so that the shell takes over. Returns when the job continues.
  void suspend();

 private:
  bool witness_saw(int number);

  std::map<int, struct sigaction> before_;
  Fd witness_;
  pid_t witness_pid_ = -1;
  uint32_t early_signals_ = 0;
  bool stop_requested_ = false;
};

// Ends this process as the command ended, so that a shell sees the same status. On a Mac a crash becomes the exit
// code that a shell would give for it.
[[noreturn]] void exit_like(const Exit& exit, bool on_a_mac);

}  // namespace torchpulse
