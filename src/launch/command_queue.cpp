#include "launch/command_queue.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace torchpulse {
namespace {

Fd unnamed_file(std::string_view content) {
  const TemporaryFolder folder;
  Fd file(open((folder.path() / "text").c_str(), O_RDWR | O_CREAT, 0600));
  if (!file || !write_all(file.get(), content)) throw Error("no temporary file could be written");
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

std::string start_of_output(const Fd& file) {
  std::string text(16 * kKiB, '\0');
  text.resize(static_cast<size_t>(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0)));
  return text;
}

std::string failure_words(const Exit& exit) {
  if (exit.signal) return "was ended by " + signal_name(*exit.signal);
  return exit.code.value_or(0) == 0 ? "" : fmt::format("exited with {}", *exit.code);
}

}  // namespace

// In a group of its own, Ctrl-C does not reach it, and its `kill 0` does not reach the training.
CommandQueue::Call::Call(const std::string& command, const std::string& input)
    : output(unnamed_file("")),
      child({.words = {"/bin/sh", "-c", command},
             .in = unnamed_file(input).get(),
             .out = output.get(),
             .err = output.get(),
             .own_group = true}) {}

std::vector<CommandQueue::Outcome> CommandQueue::advance(int64_t turn_ns, bool out_of_time) {
  std::vector<Outcome> outcomes;
  running_.remove_if([&](Call& call) {
    const std::optional<Exit> exit = call.child.poll();
    const int64_t age_ns = now_ns() - call.start_ns;
    if (!exit && !out_of_time && age_ns < limits_.life_ns) return false;
    // What it has put in the background is meant to go on.
    if (exit) call.child.release_group();
    const std::string late = "was stopped after " + format_duration(static_cast<double>(age_ns));
    outcomes.push_back({start_of_output(call.output), exit ? failure_words(*exit) : late});
    return true;
  });
  while (!waiting_.empty() && (running_.empty() || now_ns() - running_.back().start_ns >= turn_ns)) {
    try {
      if (out_of_time) throw Error("no time was left");
      running_.emplace_back(command_, waiting_.front());
    } catch (const Error& error) {
      outcomes.push_back({.failure = fmt::format("did not start ({})", error.what())});
    }
    waiting_.pop_front();
  }
  return outcomes;
}

std::vector<CommandQueue::Outcome> CommandQueue::advance() { return advance(limits_.turn_ns, false); }

std::vector<CommandQueue::Outcome> CommandQueue::finish() {
  constexpr int kPauseMs = 10;
  const int64_t deadline_ns = now_ns() + limits_.ending_ns;
  // The last of them still gets half of the time.
  const int64_t turn_ns = std::min(limits_.turn_ns, limits_.ending_ns / 2 / std::max<int64_t>(std::ssize(waiting_), 1));
  std::vector<Outcome> outcomes;
  while (!waiting_.empty() || !running_.empty()) {
    for (Outcome& outcome : advance(turn_ns, now_ns() > deadline_ns)) outcomes.push_back(std::move(outcome));
    poll(nullptr, 0, kPauseMs);
  }
  return outcomes;
}

}  // namespace torchpulse
