#include "launch/worker.h"

#include <fmt/format.h>
#include <poll.h>

#include <array>

#include "base/clock.h"
#include "base/units.h"
#include "launch/reply.h"

namespace torchpulse {
namespace {

// A user's sitecustomize may print before the worker has moved its output aside.
std::optional<Reply> take_reply(std::string& received) {
  for (size_t end = received.find('\n'); end != std::string::npos; end = received.find('\n')) {
    const std::string line = received.substr(0, end);
    received.erase(0, end + 1);
    if (line.starts_with(R"({"value")")) return Reply{.value = parse_json(line, "Python's reply").at("value")};
    if (line.starts_with(R"({"error")")) {
      return Reply{.error = first_line(text_at(parse_json(line, "Python's reply"), "error"))};
    }
  }
  return std::nullopt;
}

}  // namespace

Worker::Worker(Command command) : command_(std::move(command)) {}

std::optional<int> Worker::pid() const { return child_ ? std::optional<int>(child_->pid()) : std::nullopt; }

void Worker::start() {
  // We keep the reading end of the requests too, so writing to a dead worker raises no SIGPIPE.
  requests_ = Pipe();
  Pipe replies;
  const Fd log(open((folder_.path() / "log").c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600));
  command_.in = requests_.read.get();
  command_.out = replies.write.get();
  command_.err = log.get();
  child_ = std::make_unique<Child>(command_);
  replies_ = std::move(replies.read);
}

Reply Worker::ask(const std::string& call, const Json& arguments, int64_t timeout_ns) {
  if (!child_) start();
  const Json request = {{"call", call}, {"with", arguments.is_null() ? Json::object() : arguments}};
  write_all(requests_.write.get(), dump_json(request, -1) + '\n');
  return read_reply(timeout_ns);
}

Reply Worker::read_reply(int64_t timeout_ns) {
  const int64_t deadline = now_ns() + timeout_ns;
  std::string received;
  std::array<char, 4096> buffer;
  pollfd stream = {replies_.get(), POLLIN, 0};
  while (now_ns() < deadline) {
    if (poll(&stream, 1, 100) > 0) {
      const ssize_t count = read(stream.fd, buffer.data(), buffer.size());
      if (count == 0) stream.fd = -1;
      if (count > 0) received.append(buffer.data(), static_cast<size_t>(count));
      if (auto reply = take_reply(received)) return *reply;
    } else if (const auto exit = child_->poll()) {
      return give_up(describe_exit(*exit));
    }
  }
  return give_up(fmt::format("gave no answer within {}", format_duration(timeout_ns)));
}

Reply Worker::give_up(const std::string& how) {
  child_.reset();
  const std::string said = last_line_of(folder_.path() / "log");
  return {.error = fmt::format("Python {}{}", how, said.empty() ? "" : ": " + said)};
}

std::string describe_exit(const Exit& exit) {
  if (exit.signal) return "was killed by " + signal_name(*exit.signal);
  return exit.code ? fmt::format("exited with status {}", *exit.code) : "ended";
}

std::string end_of_log(const fs::path& log) {
  const Fd file(open(log.c_str(), O_RDONLY));
  std::string tail(16 * kKiB, '\0');
  const off_t from = std::max<off_t>(0, lseek(file.get(), 0, SEEK_END) - static_cast<off_t>(tail.size()));
  tail.resize(static_cast<size_t>(std::max<ssize_t>(0, pread(file.get(), tail.data(), tail.size(), from))));
  return tail;
}

std::string last_line_of(const fs::path& log) {
  std::string tail = end_of_log(log);
  tail.erase(tail.find_last_not_of(" \t\r\n") + 1);
  return first_line(tail.substr(tail.find_last_of("\r\n") + 1));
}

}  // namespace torchpulse
