#include <fmt/format.h>

#include <algorithm>

#include "analysis/rules/rules.h"
#include "analysis/rules/worker_costs.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// The probe reports a stall after 10 s. It cannot while a call hangs with Python's lock held.
constexpr double kSilenceWithoutNote = 30.0 * kSecond;
constexpr double kStepsOfSilence = 20;
constexpr size_t kStackLines = 6;

// `File "/home/me/train.py", line 30, in main` becomes `main (train.py:30)`.
std::string short_frame(const std::string& line) {
  constexpr std::string_view kLine = "\", line ", kIn = ", in ";
  const size_t file_end = line.rfind(kLine), number_end = line.rfind(kIn);
  if (file_end == std::string::npos || number_end == std::string::npos || number_end < file_end + kLine.size() ||
      file_end == 0)
    return printable(line);
  const size_t file = line.find_last_of("/\"", file_end - 1) + 1, number = file_end + kLine.size();
  return printable(fmt::format("{} ({}:{})", line.substr(number_end + kIn.size()), line.substr(file, file_end - file),
                               line.substr(number, number_end - number)));
}

std::string stack_sentence(const std::optional<StallNote>& stall) {
  if (!stall) return " The training thread's stack could not be read: a call may hang with Python's lock held.";
  std::vector<std::string> lines = split(stall->stack.value_or(""), '\n');
  std::erase(lines, "");
  std::string sentence;
  for (size_t i = 0; i < std::min(lines.size(), kStackLines); ++i)
    sentence += (i == 0 ? " The training thread was in " : ", called from ") + short_frame(lines[lines.size() - 1 - i]);
  return sentence.empty() ? "" : sentence + ".";
}

bool waits_for_ranks(const RuleInput& input, std::string_view stack) {
  if (contains_any(stack, {"dataloader.py"})) return false;
  return contains_any(stack, {"torch/distributed/"}) ||
         (input.rank.world_size > 1 && contains_any(stack, {"in backward", "in _sync_", "in _pre_forward"}));
}

// The loader for whose workers the training thread waited.
std::optional<LoaderNote> awaited_loader(const RuleInput& input, const StallNote& stall) {
  if (!contains_any(stall.stack.value_or(""), {"in _get_data"}) || !stall.location) return std::nullopt;
  std::vector<LoaderNote> loaders = notes_of<LoaderNote>(input.rank);
  std::erase_if(loaders, [](const LoaderNote& loader) { return !(loader.num_workers > 0); });
  if (loaders.size() > 1)
    std::erase_if(loaders, [&](const LoaderNote& loader) { return !is_same_line(loader.location, *stall.location); });
  return loaders.size() == 1 ? std::optional(loaders.front()) : std::nullopt;
}

std::string stall_advice(const RuleInput& input, const std::optional<StallNote>& stall) {
  const std::string stack = stall ? stall->stack.value_or("") : "";
  if (stall && is_stopping_workers(*stall))
    return "A worker of the DataLoader does not end. Look for a thread or a process that the Dataset starts.";
  if (contains_any(stack, {"in _get_data"}))
    return "The DataLoader's workers gave no batch. Run with num_workers=0 to see the line at which the Dataset hangs.";
  if (waits_for_ranks(input, stack))
    return "It waits for the other ranks. Check that each is alive and makes the same collective calls in the same "
           "order.";
  return "Look at what this line waits for: a lock, a file, the network or input. If the pause is meant, ignore this.";
}

// The last time at which the sensors saw the process.
int64_t last_alive_ns(const Rank& rank) {
  const auto sample = std::find_if(rank.sensors.rbegin(), rank.sensors.rend(),
                                   [](const SensorSample& sample) { return sample.process_bytes > 0; });
  return sample == rank.sensors.rend() ? 0 : sample->time_ns;
}

Finding stall_finding(const RuleInput& input, Severity severity, const std::optional<StallNote>& stall,
                      const std::string& evidence) {
  Finding finding{.severity = severity,
                  .location = location_of(stall),
                  .evidence = evidence + stack_sentence(stall),
                  .advice = stall_advice(input, stall),
                  .weight = 0.97};
  const auto loader = stall ? awaited_loader(input, *stall) : std::nullopt;
  if (const auto samples = loader ? line_of_loader(input, *loader, "samples") : std::nullopt) {
    finding.location = samples;
    finding.evidence += " It waited for a worker, which was probably in this method of the Dataset.";
  }
  return finding;
}

// A step that hangs is not stored, but the note of its pause or of its error has its number.
int64_t steps_begun(const Rank& rank) {
  int64_t begun = rank.step_count();
  if (const auto stall = last_note<StallNote>(rank)) begun = std::max(begun, stall->step + 1);
  if (const auto error = last_note<ExceptionNote>(rank)) begun = std::max(begun, error->step + 1);
  return begun;
}

// For a hang that the run did not get over.
Finding hang_finding(const RuleInput& input, Severity severity, const std::optional<StallNote>& stall,
                     const std::string& evidence) {
  Finding finding = stall_finding(input, severity, stall, evidence);
  const Rank *fewest = &input.rank, *most = &input.rank;
  for (const Rank& rank : input.all_ranks) {
    if (rank.world_size < 2 || input.rank.world_size < 2) continue;
    if (steps_begun(rank) < steps_begun(*fewest)) fewest = &rank;
    if (steps_begun(rank) > steps_begun(*most)) most = &rank;
  }
  if (fewest == most) return finding;
  finding.evidence += fmt::format(" Rank {} took fewer steps: it began {}, and rank {} began {}.", fewest->rank,
                                  format_count(steps_begun(*fewest)), most->rank, format_count(steps_begun(*most)));
  if (!stall || waits_for_ranks(input, stall->stack.value_or(""))) {
    finding.advice = fmt::format(
        "If rank {0} ran out of batches, give every rank the same number (DistributedSampler does), or train inside "
        "`with model.join():`. Otherwise find out where rank {0} stands, or why it ended.",
        fewest->rank);
  } else if (fewest == &input.rank && contains_any(stall->stack.value_or(""), {"dataloader.py"})) {
    finding.weight = 0.98;
  }
  return finding;
}

// To wait for workers to stop, or to import the script, is no hang. `worker-restart` speaks of what it costs.
// `silence` is absent once the pause is over: the loader's own figures then say how long that took.
bool only_changes_workers(const RuleInput& input, const StallNote& stall, std::optional<double> silence) {
  const bool stops = is_stopping_workers(stall);
  if (stops && !silence) return true;
  const std::vector<LoaderNote> loaders = notes_of<LoaderNote>(input.rank);
  return std::any_of(loaders.begin(), loaders.end(), [&](const LoaderNote& loader) {
    const WorkerCosts costs(input, loader);
    const bool starts = stall.begins_pass.is_true() && costs.kind.imports_script;
    const double usual = static_cast<double>(loader.restart_ns.value_or(0)) /
                         std::max(static_cast<double>(loader.passes.value_or(1)), 1.0);
    const double longest = costs.longest_cycle(static_cast<double>(loader.num_workers.value_or(0)));
    return (starts || stops) && silence.value_or(usual) < longest;
  });
}

// A server that is outside its models waits for the next request.
bool is_idle(const RuleInput& input, const std::optional<StallNote>& stall) {
  if (!input.requests) return false;
  const std::string stack = stall ? stall->stack.value_or("") : "";
  if (contains_any(stack, {"in _call_impl", "dataloader.py", "torch/distributed/"})) return false;
  const std::string_view source = stall && stall->location ? stall->location->source() : "";
  return input.requests->are_served || contains_any(stack, {"/selectors.py", "in accept"}) ||
         contains_any(source, {" input(", "sys.stdin"});
}

std::optional<Finding> present_stall(const RuleInput& input) {
  const Rank& rank = input.rank;
  auto stall = last_note<StallNote>(rank);
  if (stall && stall->time_ns < rank.last_event_ns) stall.reset();
  // Quiet work after the last step of a run that ended well is no stall.
  if (input.info.status == Status::finished || rank.step_count() == 0) return std::nullopt;
  double silence = static_cast<double>(last_alive_ns(rank) - rank.last_event_ns);
  if (stall && stall->seconds)
    silence = std::max(silence, *stall->seconds * kSecond);
  else if (silence < std::max(kSilenceWithoutNote, kStepsOfSilence * input.step.time))
    return std::nullopt;
  if (is_idle(input, stall)) return std::nullopt;
  if (stall && only_changes_workers(input, *stall, silence)) return std::nullopt;
  return hang_finding(input, Severity::critical, stall,
                      fmt::format("Nothing {} for {}, after {} steps.",
                                  input.info.status == Status::running ? "has happened" : "happened",
                                  format_duration(silence), format_count(rank.step_count())));
}

std::string ending_words(const std::optional<ExceptionNote>& error) {
  constexpr size_t kLongestMessage = 160;
  if (!error || !error->type) return "";
  if (error->type == "KeyboardInterrupt") return " Then the run was interrupted.";
  const std::string message = error->message.value_or("");
  return fmt::format(" It ended in {} ({}).", printable(*error->type),
                     clip(printable(message.substr(0, message.find('\n'))), kLongestMessage));
}

// A pause that an error or Ctrl-C ended, and that no step followed.
std::optional<Finding> ended_hang(const RuleInput& input) {
  const Rank& rank = input.rank;
  const auto stall = last_note<StallNote>(rank);
  if (!stall || !stall->seconds || rank.steps.empty() || rank.steps.back().start_ns > stall->time_ns)
    return std::nullopt;
  const auto error = last_note<ExceptionNote>(rank);
  if (!stall->raised.is_true() && !(stall->location && is_same_line(location_of(error), *stall->location)))
    return std::nullopt;
  const double length = *stall->seconds * kSecond + static_cast<double>(stall->further_ns.value_or(0));
  if (is_idle(input, stall) || only_changes_workers(input, *stall, length)) return std::nullopt;
  // The script may have caught the error and saved its work. A loader's end looks the same.
  const bool died = input.info.status == Status::failed || input.info.status == Status::killed;
  return hang_finding(input, died ? Severity::critical : Severity::warning, stall,
                      fmt::format("Nothing happened for {}, after {} steps.{}", format_duration(length),
                                  format_count(rank.step_count()), died ? ending_words(error) : " No step followed."));
}

// A limit may run out before the probe takes a pause for a stall.
std::optional<Finding> timed_out(const RuleInput& input) {
  const auto error = last_note<ExceptionNote>(input.rank);
  const std::string said = error ? error->message.value_or("") : "";
  if (!error || !contains_any(said, {"timed out", "Timed out"})) return std::nullopt;
  StallNote stall{.stack = ""};
  stall.location = error->location;
  for (const std::string& line : split(error->traceback.value_or(""), '\n')) {
    if (line.starts_with("  File \"")) stall.stack = stall.stack.value_or("") + line + '\n';
  }
  const std::string stack = stall.stack.value_or("");
  if (!contains_any(stack, {"in _get_data"}) && !waits_for_ranks(input, stack)) return std::nullopt;
  return hang_finding(input, Severity::critical, stall,
                      fmt::format("A wait ran out of time, after {} steps.{}", format_count(input.rank.step_count()),
                                  ending_words(error)));
}

bool begins_segment(const Rank& rank, const Step& step) {
  const int64_t number = rank.first_step + (&step - rank.steps.data());
  return std::any_of(rank.segments.begin(), rank.segments.end(),
                     [number](const Segment& segment) { return segment.first_step == number; });
}

// The longest of the pauses between two steps that the run got over.
std::optional<Finding> past_stall(const RuleInput& input, const std::vector<StallNote>& stalls) {
  const Rank& rank = input.rank;
  std::optional<StallNote> longest;
  double length = 0;
  for (const StallNote& stall : stalls) {
    // A pause counts only between steps: set-up, up to the end of a segment's first step, may take any time.
    if (stall.step < 1 || !stall.seconds || rank.steps.empty() || stall.time_ns > rank.steps.back().end_ns()) continue;
    double pause = *stall.seconds * kSecond;
    const auto next = std::partition_point(rank.steps.begin(), rank.steps.end(),
                                           [&stall](const Step& step) { return step.end_ns() < stall.time_ns; });
    if (begins_segment(rank, *next) || is_idle(input, stall) || only_changes_workers(input, stall, std::nullopt))
      continue;
    if (next->start_ns <= stall.time_ns)
      pause = std::max(pause, static_cast<double>(*std::max_element(next->phase_ns.begin(), next->phase_ns.end())));
    // Other rules speak of compiling and saving.
    if (pause > length &&
        !contains_any(stall.stack.value_or(""), {"_dynamo/convert_frame", "_inductor", "torch/serialization"})) {
      length = pause;
      longest = stall;
    }
  }
  if (!longest) return std::nullopt;
  const auto run_time = static_cast<double>(rank.steps.back().end_ns());
  return stall_finding(
      input, length >= 0.1 * run_time ? Severity::warning : Severity::info, longest,
      fmt::format("{} stood still for {} at step {}, and then went on.", input.requests ? "Inference" : "Training",
                  format_duration(length), format_count(longest->step)));
}

}  // namespace

Findings stalled(const RuleInput& input) {
  if (const auto finding = present_stall(input)) return {*finding};
  if (const auto finding = ended_hang(input)) return {*finding};
  if (const auto finding = timed_out(input)) return {*finding};
  if (const auto finding = past_stall(input, notes_of<StallNote>(input.rank))) return {*finding};
  return {};
}

}  // namespace torchpulse::rules
