#include "launch/signal_relay.h"

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string_view>

#ifdef __APPLE__
#include <crt_externs.h>
#endif

namespace torchpulse {
namespace {

constexpr std::array kRelayed = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT};

std::atomic<int> wake_fd{-1};
std::atomic<uint32_t> received_signals{0};

constexpr uint32_t signal_bit(int number) { return 1U << number; }

void on_signal(int number) {
  const int saved = errno;
  // Each of these cancels the other, as it does in the witness.
  if (number == SIGCONT) received_signals &= ~signal_bit(SIGTSTP);
  if (number == SIGTSTP) received_signals &= ~signal_bit(SIGCONT);
  if (number != SIGCHLD) received_signals |= signal_bit(number);
  [[maybe_unused]] const ssize_t ignored = write(wake_fd, "", 1);
  errno = saved;
}

// macOS files a crash report for a process that one of these ends, whatever its limit for core files.
bool is_crash_signal(int number) {
  constexpr std::array kCrashes = {SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGFPE, SIGBUS, SIGSEGV, SIGSYS};
  return std::find(kCrashes.begin(), kCrashes.end(), number) != kCrashes.end();
}

// A handler, unlike SIG_IGN, is not inherited by the command.
void on_unwanted_signal(int /*number*/) {}

struct sigaction install_handler(int number, void (*handler)(int)) {
  struct sigaction action {};
  struct sigaction before {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_NOCLDSTOP;
  sigaction(number, &action, &before);
  return before;
}

// `pkill torchpulse` misses the command, so it must miss the witness. `pkill -f train.py` still finds both.
void drop_our_name() {
  constexpr std::string_view kName = "witness";
#ifdef __APPLE__
  char* program = (*_NSGetArgv())[0];
#else
  char* program = program_invocation_name;
  pthread_setname_np(pthread_self(), kName.data());
#endif
  const size_t room = std::strlen(program);
  std::memset(program, ' ', room);
  kName.copy(program, room);
}

[[noreturn]] void be_witness(int link) {
  drop_our_name();
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  for (int fd = 0; fd < 256; ++fd) {
    if (fd != link) close(fd);
  }
  for (unsigned char number = 0; read(link, &number, 1) == 1;) {
    sigset_t pending;
    sigpending(&pending);
    const unsigned char seen = sigismember(&pending, number) == 1;
    signal(number, SIG_IGN);  // discards it
    signal(number, on_unwanted_signal);
    if (write(link, &seen, 1) != 1) break;
  }
  _exit(0);
}

}  // namespace

ChildWatch::ChildWatch() {
  pipe_.read.set_nonblocking();
  pipe_.write.set_nonblocking();
  wake_fd = pipe_.write.get();
  before_ = install_handler(SIGCHLD, on_signal);
}

ChildWatch::~ChildWatch() {
  sigaction(SIGCHLD, &before_, nullptr);
  wake_fd = -1;
}

void ChildWatch::clear() const {
  std::array<char, 64> bytes;
  while (read(fd(), bytes.data(), bytes.size()) > 0) {
  }
}

SignalRelay::SignalRelay() {
  const auto handle = [this](int number, void (*handler)(int)) {
    before_[number] = install_handler(number, handler);
    // Under nohup, the command must inherit that the signal is ignored.
    if (before_[number].sa_handler == SIG_IGN) sigaction(number, &before_[number], nullptr);
  };
  for (const int number : kRelayed) handle(number, on_signal);
  // A closed pipe or a limit on file size is an error of one write, and no reason to abandon the command.
  for (const int number : {SIGPIPE, SIGXFSZ}) handle(number, on_unwanted_signal);

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) return;
  witness_ = Fd(ends[0]);
  const Fd theirs(ends[1]);
  witness_pid_ = fork();
  if (witness_pid_ == 0) be_witness(theirs.get());
}

SignalRelay::~SignalRelay() {
  if (witness_pid_ > 0) {
    kill(witness_pid_, SIGKILL);
    waitpid(witness_pid_, nullptr, 0);
  }
  for (const auto& [number, action] : before_) sigaction(number, &action, nullptr);
}

bool SignalRelay::witness_saw(int number) {
  // `timeout` and service managers signal us and then the rest, a moment apart.
  constexpr int kGraceMs = 20, kPatienceMs = 1000;
  poll(nullptr, 0, kGraceMs);
  auto byte = static_cast<unsigned char>(number);
  pollfd answer{witness_.get(), POLLIN, 0};
  if (write(witness_.get(), &byte, 1) != 1) return false;
  while (poll(&answer, 1, kPatienceMs) < 0 && errno == EINTR) {
  }
  return answer.revents & POLLIN && read(witness_.get(), &byte, 1) == 1 && byte == 1;
}

void SignalRelay::command_is_starting() { early_signals_ = received_signals; }

void SignalRelay::pass_on(const Child& child) {
  for (const int number : kRelayed) {
    const uint32_t bit = signal_bit(number);
    if (!(received_signals & bit)) continue;
    const bool reached_command = witness_saw(number) && !(early_signals_ & bit) && getpgid(child.pid()) == getpgrp();
    early_signals_ &= ~bit;
    const bool cancelled = !(received_signals.fetch_and(~bit) & bit);
    if (cancelled) continue;
    if (!reached_command) child.signal(number);
    if (number == SIGTSTP || number == SIGCONT) stop_requested_ = number == SIGTSTP;
  }
}

bool SignalRelay::has_suspended(const Child& child) const {
  siginfo_t change{};
  return stop_requested_ && waitid(P_PID, child.pid(), &change, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
         change.si_code == CLD_STOPPED;
}

void SignalRelay::suspend() {
  stop_requested_ = false;
  struct sigaction ours {};
  sigaction(SIGTSTP, &before_[SIGTSTP], &ours);
  if (!(received_signals & signal_bit(SIGCONT))) raise(SIGTSTP);
  sigaction(SIGTSTP, &ours, nullptr);
}

void exit_like(const Exit& exit, bool on_a_mac) {
  std::fflush(nullptr);
  if (exit.signal && !(on_a_mac && is_crash_signal(*exit.signal))) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    signal(*exit.signal, SIG_DFL);
    kill(getpid(), *exit.signal);
  }
  _exit(exit.signal ? 128 + *exit.signal : exit.code.value_or(1));
}

}  // namespace torchpulse
