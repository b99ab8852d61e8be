#include "check/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "knowledge/release.h"
#include "launch/deferred_signals.h"
#include "launch/launch.h"
#include "launch/obstacle.h"
#include "launch/reply.h"
#include "launch/sandbox.h"
#include "launch/worker.h"

namespace torchpulse::check {
namespace {

constexpr size_t kLargestFacts = 256 * kMiB;

// Passes on what has been added to the log, if one is open.
void show_new_output(const Fd& log) {
  std::array<char, 16384> buffer;
  for (ssize_t count = 0; log && (count = read(log.get(), buffer.data(), buffer.size())) > 0;) {
    write_all(STDERR_FILENO, {buffer.data(), static_cast<size_t>(count)});
    if (static_cast<size_t>(count) < buffer.size()) break;
  }
}

void run_to_end(const Command& command, int64_t timeout_ns, const Fd& shown, Trace& trace) {
  Child child(command);
  const int64_t deadline = now_ns() + timeout_ns;
  while (!child.poll() && now_ns() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    show_new_output(shown);
    if (DeferredSignals::any_came()) throw Error("the check was interrupted");
  }
  trace.timed_out = !child.poll();
  child.signal(SIGKILL);
  trace.exit = child.wait();
  show_new_output(shown);
}

bool ended_badly(const Trace& trace) {
  // The other processes of a job fail when we stop one.
  if (trace.first("stopped")) return trace.first("error") && trace.all("torch").size() == 1;
  return trace.first("error") || (!trace.exit.ok() && !trace.timed_out);
}

std::string how_it_ended(const Trace& trace) {
  if (const Json* error = trace.first("error")) return "failed with " + first_line(text_at(*error, "message"));
  if (trace.timed_out) return "reached the time limit";
  return describe_exit(trace.exit) + (trace.exit.ok() || trace.last_output.empty() ? "" : ": " + trace.last_output);
}

void require_recent_python(const std::string& program, const Protection& protection) {
  const std::string name = fs::path(program).filename();
  if (!name.starts_with("python") || name.find_first_not_of("0123456789.", 6) != name.npos) return;
  // Even under this name it may be a wrapper that takes no notice of its arguments.
  const Sandbox sandbox(protection);
  const Captured said = capture(sandbox.enclose({.words = {program, "--version"}}), 30 * kSecond);
  const std::string version = first_line(said.out + said.err);
  if (version.starts_with("Python ") && parse_release(version.substr(7)) < kOldestSupportedPython) {
    throw Error(fmt::format("check needs Python {} or later, and this is {}; activate a newer environment",
                            kOldestSupportedPython.text(), version));
  }
}

void require_usable_torch(const Trace& trace, bool attached) {
  const Json* torch = trace.first("torch");
  if (!torch && trace.timed_out) throw Error("the time limit came before PyTorch was imported; raise --timeout");
  if (!torch && trace.obstacle) {
    const std::string ending = trace.failed() ? how_it_ended(trace) : "ended before it imported PyTorch";
    throw Error(protection_failure_text("it " + ending, *trace.obstacle));
  }
  if (!torch && !attached) {
    throw Error(fmt::format("the command started no Python that could be checked, and {}; {}", how_it_ended(trace),
                            kNotAttachedAdvice));
  }
  if (!torch) {
    throw Error(
        fmt::format("PyTorch was never imported, and the script {}; check that it runs, or try torchpulse doctor",
                    how_it_ended(trace)));
  }
  const std::string version = text_at(*torch, "version");
  if (parse_release(version) < kOldestSupportedTorch) {
    throw Error(fmt::format("check needs PyTorch {} or later, and this is {}; upgrade it", kOldestSupportedTorch.text(),
                            version));
  }
  if (!trace.first("attached")) {
    throw Error(fmt::format("check cannot attach to PyTorch {}; --show-output shows why", version));
  }
}

}  // namespace

std::vector<const Json*> Trace::all(std::string_view kind) const {
  std::vector<const Json*> found;
  for (const Json& fact : facts) {
    if (text_at(fact, "kind") == kind) found.push_back(&fact);
  }
  return found;
}

const Json* Trace::first(std::string_view kind) const {
  const auto found = all(kind);
  return found.empty() ? nullptr : found.front();
}

bool Trace::failed() const { return !first("cut") && ended_badly(*this); }

bool Trace::failed_after_cut() const { return first("cut") && ended_badly(*this); }

std::vector<Json> parse_facts(std::string_view text) {
  std::vector<Json> facts;
  for (size_t end = text.find('\n'); end != text.npos; end = text.find('\n')) {
    facts.push_back(parse_json(text.substr(0, end), "a fact from the script's process"));
    text.remove_prefix(end + 1);
  }
  return facts;
}

Trace trace_script(const CheckOptions& options, const std::string& plugin,
                   const std::map<std::string, std::string>& environment) {
  const Sandbox sandbox(options.protection);
  const fs::path facts = sandbox.results() / "check-facts", output = sandbox.results() / "check-output";
  const Fd log(open(output.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600));

  // Nothing is recorded: the probe's own calls into PyTorch would pass for the script's.
  Launch launch{.command = {.words = options.command, .environment = environment, .out = log.get(), .err = log.get()},
                .plugins = {plugin},
                .sandbox = &sandbox};
  launch.command.environment["TORCHPULSE_CHECK_FILE"] = facts.string();
  // Compiled code would hide its operators and layers.
  launch.command.environment["TORCHDYNAMO_DISABLE"] = "1";
  if (options.show_output) launch.command.environment["PYTHONUNBUFFERED"] = "1";

  Trace trace;
  const Fd shown(options.show_output ? open(output.c_str(), O_RDONLY) : -1);
  run_to_end(prepare(launch), options.timeout_ns, shown, trace);
  sandbox.require_started();
  if (fs::exists(facts)) trace.facts = parse_facts(read_file(facts, kLargestFacts));
  trace.last_output = last_line_of(output);
  // A wrapper may go on after a line that was refused, and end well.
  if (trace.failed() || !trace.first("torch")) trace.obstacle = sandbox.obstacle(end_of_log(output));
  if (trace.facts.empty()) require_recent_python(options.command.at(0), options.protection);
  require_usable_torch(trace, sandbox.attached());
  return trace;
}

std::optional<SourceLine> location_of(const Json& fact) {
  if (!fact.contains("file")) return std::nullopt;
  const fs::path file = text_at(fact, "file");
  const fs::path relative = file.lexically_relative(fs::current_path());
  const bool inside = !relative.empty() && *relative.begin() != "..";
  return SourceLine{(inside ? relative : file).string(), fact.value("line", 0), text_at(fact, "source")};
}

std::tuple<bool, std::string, int> line_key(const std::optional<SourceLine>& location) {
  return location ? std::tuple(false, location->file, location->line) : std::tuple(true, std::string(), 0);
}

void judge_ending(const Trace& trace, CheckResult& result) {
  if (trace.obstacle) {
    const std::string text = protection_failure_text("it " + how_it_ended(trace), *trace.obstacle);
    // With neither a step nor a failure to show, a verdict would call an unchecked script ready.
    if (result.steps == 0 && !result.has_failure()) throw Error("the check could not finish, as " + text);
    result.complete = false;
    result.notes.push_back(fmt::format("Later lines were not checked, as {}.", text));
    return;
  }
  if (!trace.failed() && !trace.failed_after_cut() && !trace.timed_out) return;
  result.complete = false;
  if (trace.failed_after_cut()) {
    const Json* error = trace.first("error");
    result.add({.id = "script-error",
                .location = error ? location_of(*error) : std::nullopt,
                .detail = fmt::format("After check had cut an epoch short, which may be the cause, the script {}",
                                      how_it_ended(trace)),
                .advice = "Later lines were not checked, and a whole epoch takes too long. To reach them, give the "
                          "script less data."});
    return;
  }
  if (trace.timed_out && result.examined > 0) {
    result.notes.emplace_back("The time limit ended the script, so later lines were not checked; raise --timeout.");
    return;
  }
  const Json* error = trace.first("error");
  if (!error && result.examined == 0 && result.problems.empty()) {
    throw Error(fmt::format("nothing was checked, as the script {}; {}", how_it_ended(trace),
                            trace.timed_out ? "raise --timeout" : "--show-output shows all that it printed"));
  }
  result.add({.id = "script-error",
              .fails = true,
              .location = error ? location_of(*error) : std::nullopt,
              .detail = fmt::format("The script {}", how_it_ended(trace)),
              .advice = "Later lines were not checked. Mend this and check again; --show-output shows the traceback."});
}

}  // namespace torchpulse::check
