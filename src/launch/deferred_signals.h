#pragma once

#include <algorithm>
#include <array>
#include <csignal>

namespace torchpulse {

// Holds back the signals that end a program, so that what is created after it is cleaned up first. A signal that came
// takes effect when this object goes. Only for a process with one thread.
class DeferredSignals {
 public:
  DeferredSignals() {
    sigset_t held;
    sigemptyset(&held);
    for (const int number : kEnding) {
      struct sigaction action {};
      // One that is ignored, as under nohup, must not become pending.
      if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) sigaddset(&held, number);
    }
    sigprocmask(SIG_BLOCK, &held, &before_);
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

  static bool any_came() {
    sigset_t pending;
    sigpending(&pending);
    return std::any_of(kEnding.begin(), kEnding.end(), [&](int number) { return sigismember(&pending, number) == 1; });
  }

  // For a child, which inherits the mask.
  static void let_through() {
    sigset_t held;
    sigemptyset(&held);
    for (const int number : kEnding) sigaddset(&held, number);
    sigprocmask(SIG_UNBLOCK, &held, nullptr);
  }

 private:
  static constexpr std::array kEnding = {SIGINT, SIGTERM, SIGHUP};

  sigset_t before_{};
};

}  // namespace torchpulse
