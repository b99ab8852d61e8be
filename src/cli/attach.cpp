// The recorder behind torchpulse.record(), a child of the process that it records.
//
// The parent writes two lines of JSON: {"command", "name", "cells": [{"file", "name", "text"}]} at the start, and
// {"code"}, {"signal"} or {"discard"} at the end. The answer to the first is two lines: the address for the probe, and
// the run's folder in hexadecimal, since a path may hold any byte.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "base/json.h"
#include "base/secrets.h"
#include "base/units.h"
#include "cli/verbs.h"
#include "record/run_info.h"
#include "record/run_recorder.h"

namespace torchpulse {
namespace {

class ParentMessages {
 public:
  // Its forked children may keep the pipe open after it has died.
  bool ended() const { return closed_ || getppid() != parent_; }

  // Waits only if told to.
  std::optional<Json> next(bool wait) {
    constexpr size_t kMaxMessage = 256 * kMiB;
    constexpr int kPatienceMs = 100;
    for (size_t searched = 0; pending_.find('\n', searched) == std::string::npos;) {
      searched = pending_.size();
      if (searched > kMaxMessage) throw Error("the notebook's cells are too long to record");
      if (!read_some(wait ? kPatienceMs : 0) && (!wait || ended())) return std::nullopt;
    }
    const size_t end = pending_.find('\n');
    Json message = parse_json(std::string_view(pending_).substr(0, end), "the input of attach");
    pending_.erase(0, end + 1);
    return message;
  }

 private:
  bool read_some(int patience_ms) {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    if (closed_ || poll(&input, 1, patience_ms) <= 0) return false;
    std::array<char, 65536> buffer;
    const ssize_t count = read(STDIN_FILENO, buffer.data(), buffer.size());
    if ((closed_ = count <= 0)) return false;
    pending_.append(buffer.data(), static_cast<size_t>(count));
    return true;
  }

  pid_t parent_ = getppid();
  bool closed_ = false;
  std::string pending_;
};

// Nothing if the parent died without a word.
std::optional<Json> record_until_told(RunRecorder& recorder, ParentMessages& parent) {
  while (true) {
    const bool ended = parent.ended();
    if (auto message = parent.next(false); message || ended) return message;
    recorder.work(STDIN_FILENO);
  }
}

}  // namespace

int attach_verb(Arguments& arguments) {
  std::string out;
  arguments.option("--out", "DIR", out, "Where to store the run");
  arguments.parse();
  std::signal(SIGPIPE, SIG_IGN);

  ParentMessages parent;
  const auto start = isatty(STDIN_FILENO) ? std::nullopt : parent.next(true);
  if (!start) throw Error("attach is started by torchpulse.record(); to record a script, use `torchpulse run`");
  const auto command = start->value("command", std::vector<std::string>());
  remember_secrets(command);
  RunInfo info = describe_run(start->value("name", ""), command);
  info.gpu_timing = environment_variable("TORCHPULSE_GPU_TIMING").value_or("auto");
  const fs::path folder = fs::absolute(out.empty() ? new_run_folder(info.name) : fs::path(out));
  RunRecorder recorder(folder, std::move(info));
  for (const Json& cell : start->value("cells", Json::array())) {
    recorder.locations().define(cell.value("file", ""), cell.value("name", ""), cell.value("text", ""));
  }
  const std::vector<unsigned char> folder_bytes(folder.native().begin(), folder.native().end());
  write_all(STDOUT_FILENO, fmt::format("{}\n{:02x}\n", recorder.address(), fmt::join(folder_bytes, "")));

  const Json ending = record_until_told(recorder, parent).value_or(Json::object());
  if (ending.contains("discard")) {
    recorder.discard();
    if (out.empty() && rmdir(folder.c_str()) == 0) remove_empty_runs_folder();
  } else {
    recorder.finish(
        {.code = ending.value("code", std::optional<int>()), .signal = ending.value("signal", std::optional<int>())});
  }
  return 0;
}

}  // namespace torchpulse
