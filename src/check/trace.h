// One pass over the user's script, as the facts that a plug-in of torchpulse._check wrote.
#pragma once

#include <map>
#include <string_view>
#include <tuple>

#include "base/json.h"
#include "base/process.h"
#include "check/check.h"

namespace torchpulse::check {

struct Trace {
  std::vector<Json> facts;  // objects with a "kind", in the order of writing
  Exit exit{.code = 0};
  bool timed_out = false;
  std::string last_output;
  std::optional<std::string> obstacle;  // how the protection of the user's files made it fail, if it did

  std::vector<const Json*> all(std::string_view kind) const;
  const Json* first(std::string_view kind) const;
  // By its own doing: not at the time limit, and not because we cut or stopped it.
  bool failed() const;
  // By its own doing or through our cut: this trace cannot tell.
  bool failed_after_cut() const;
};

// Runs the command with the user's files protected. The trace holds a "torch" fact; if there is none, or that
// PyTorch is too old, it throws Error.
Trace trace_script(const CheckOptions& options, const std::string& plugin,
                   const std::map<std::string, std::string>& environment);

// A last line without its end was cut off by a kill, and is left out.
std::vector<Json> parse_facts(std::string_view text);

std::optional<SourceLine> location_of(const Json& fact);
// For sorting and comparing. No location comes last.
std::tuple<bool, std::string, int> line_key(const std::optional<SourceLine>& location);

// Adds what an error, a crash or the time limit means for the result.
void judge_ending(const Trace& trace, CheckResult& result);

}  // namespace torchpulse::check
