#include "sensors/apple/sensor_child.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"

namespace torchpulse::apple {
namespace {

constexpr size_t kLongestLine = 4 * kMiB;
constexpr int kMostDoublings = 10;

// A process that is stuck inside a driver may never die, so only a thread of its own waits for it.
void dismiss(std::unique_ptr<Child> child) {
  child->signal(SIGKILL);
  if (child->poll()) return;
  try {
    std::thread([dying = std::move(child)] { dying->wait(); }).detach();
  } catch (const std::system_error&) {
    // With no thread to be had, Child's destructor has done the waiting.
  }
}

}  // namespace

SensorChild::SensorChild(const ChildOptions& options, std::vector<const Part*> parts, int failures)
    : options_(options),
      parts_(std::move(parts)),
      failures_(failures),
      start_ns_(failures == 0 ? 0 : now_ns() + (options.first_retry_ns << std::min(failures - 1, kMostDoublings))) {}

SensorChild::~SensorChild() { stop(); }

void SensorChild::start() {
  opened_ = false;
  awaited_.assign(parts_.begin(), parts_.end());
  progress_ns_ = now_ns();
  pipes_.emplace();
  const Fd nowhere(open("/dev/null", O_WRONLY));
  Command command{.words = {options_.program.string(), "sensor-process"},
                  .environment = options_.environment,
                  .in = pipes_->requests.read.get(),
                  .out = pipes_->answers.write.get(),
                  .err = nowhere.get(),
                  .own_group = true};
  if (options_.scope == Scope::wide) command.words.emplace_back("--wide");
  for (const Part* part : parts_) command.words.emplace_back(part->name);
  child_ = std::make_unique<Child>(command);
  pipes_->answers.write.close();
  pipes_->answers.read.set_nonblocking();
}

void SensorChild::stop() {
  if (child_) dismiss(std::move(child_));
  pipes_.reset();
  awaited_.clear();
  received_.clear();
}

bool SensorChild::request() {
  if (!pipes_ || at_work()) return false;
  awaited_.assign(parts_.begin(), parts_.end());
  progress_ns_ = now_ns();
  write_all(pipes_->requests.write.get(), "\n");
  return true;
}

void SensorChild::take_line(std::string_view text, const LineHandler& handler) {
  Json line = parse_json(text, "its answer");
  if (!at_work() || !line.is_object() || line["part"] != awaited_.front()->name) throw Error("it answered out of turn");
  const Part* part = awaited_.front();
  handler(*part, std::move(line));
  awaited_.pop_front();
  if (part->is_fact) std::erase(parts_, part);
  if (!at_work()) opened_ = true;
}

// False at the end of the stream.
bool SensorChild::receive(const LineHandler& handler) {
  std::array<char, 16384> buffer;
  ssize_t count = 0;
  while ((count = ::read(answers_fd(), buffer.data(), buffer.size())) > 0) {
    progress_ns_ = now_ns();
    received_.append(buffer.data(), static_cast<size_t>(count));
    for (size_t end = 0; (end = received_.find('\n')) != received_.npos; received_.erase(0, end + 1)) {
      take_line(std::string_view(received_).substr(0, end), handler);
    }
    if (received_.size() > kLongestLine) throw Error("its answer is too long");
  }
  return count < 0 && (errno == EAGAIN || errno == EINTR);
}

std::optional<SensorChild::Failure> SensorChild::fail(const std::string& reason) {
  const Part* part = at_work() ? awaited_.front() : parts_.empty() ? nullptr : parts_.front();
  stop();
  if (!part) return std::nullopt;
  std::erase(parts_, part);
  return Failure{part, fmt::format("the process that reads {} {}; it will be tried again", part->name, reason)};
}

std::optional<SensorChild::Failure> SensorChild::pump(const LineHandler& handler) {
  try {
    if (!pipes_ && !parts_.empty() && now_ns() >= start_ns_) start();
    if (!pipes_) return std::nullopt;
    if (!receive(handler)) return fail("crashed");
  } catch (const std::exception& error) {
    return fail(fmt::format("failed: {}", error.what()));
  }
  const int64_t timeout_ns = opened_ ? options_.read_timeout_ns : options_.open_timeout_ns;
  if (at_work() && now_ns() - progress_ns_ > timeout_ns) return fail("hung");
  if (parts_.empty()) stop();
  return std::nullopt;
}

}  // namespace torchpulse::apple
