// Will a script run on a Mac's GPU, and does a GPU compute what the CPU does?
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/json_fwd.h"
#include "launch/protection.h"

namespace torchpulse::check {

struct SourceLine {
  std::string file;  // relative to the working folder if it lies under it
  int line = 0;
  std::string text;
};

struct Problem {
  std::string id;
  bool fails = false;  // else it runs, but slowly or not as meant
  std::string op;      // the operator, call or layer; may be empty
  std::optional<SourceLine> location;
  std::string detail;
  std::string advice;
  std::string arrives_in;  // the release of PyTorch that mends it, where known
};

struct CheckResult {
  bool against_cpu = false;
  std::string torch_version;
  std::string device = "mps";
  int steps = 0;
  int examined = 0;      // operators on the GPU, or layers
  bool complete = true;  // false if an error or the time limit ended the script early
  std::vector<Problem> problems;
  std::vector<std::string> notes;

  bool has_failure() const;
  bool ready() const { return complete && !has_failure(); }
  // Keeps one problem for each id, op and line.
  void add(const Problem& problem);
  void add_any(const std::optional<Problem>& problem);
};

struct CheckOptions {
  std::vector<std::string> command;  // from user_command()
  Protection protection;
  int64_t timeout_ns = 300 * kSecond;
  bool show_output = false;
};

// Both throw Error if the script never reaches a PyTorch that they can work with.
CheckResult check_for_mps(const CheckOptions& options);
CheckResult check_against_cpu(const CheckOptions& options);

Json check_json(const CheckResult& result);

}  // namespace torchpulse::check
