#include <fmt/format.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/secrets.h"
#include "base/text.h"
#include "cli/verbs.h"

namespace torchpulse {
namespace {

struct Verb {
  const char* name;
  int (*run)(Arguments&);
  const char* summary;
  bool listed = true;  // the others are internal
};

constexpr Verb kVerbs[] = {
    {"run", run_verb, "Run a training script, and see where its time and memory go"},
    {"report", report_verb, "Show a run, also while it is running"},
    {"runs", runs_verb, "List the recorded runs"},
    {"delete", delete_verb, "Delete recorded runs"},
    {"export", export_verb, "Write a run for TensorBoard, for Perfetto or as CSV"},
    {"compare", compare_verb, "Show what changed between two runs"},
    {"top", top_verb, "Watch the GPU, the host and the runs, live"},
    {"serve", serve_verb, "Serve metrics for Prometheus"},
    {"tune", tune_verb, "Find settings that make a script faster and still learn"},
    {"check", check_verb, "Find what would fail or be slow on a Mac's GPU"},
    {"doctor", doctor_verb, "Check that this machine is ready to train"},
    {"bench", bench_verb, "Measure how fast this machine is"},
    {"replay", replay_verb, "it makes a run from the events that `run --keep-events` stored", false},
    {"attach", attach_verb, "torchpulse.record() starts it, and it cannot attach to a running process", false},
    {"confine", confine_verb, "tune and check start it, to protect your files from a trial", false},
    {"sensor-process", sensor_process_verb, "other verbs start it, to read a Mac's private sensors", false},
};

void print_usage(FILE* stream) {
  fmt::print(stream, "Usage: torchpulse VERB [OPTIONS]\n\n");
  for (const Verb& verb : kVerbs) {
    if (verb.listed) fmt::print(stream, "  {:<9}{}\n", verb.name, verb.summary);
  }
  fmt::print(stream, "\nStart with: torchpulse run train.py\nMore: torchpulse VERB --help\n");
}

int dispatch(const std::vector<std::string>& words) {
  if (words.empty()) {
    print_usage(stderr);
    return 2;
  }
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_usage(stdout);
    return 0;
  }
  if (words[0] == "--version") {
    fmt::print("torchpulse {}\n", TORCHPULSE_VERSION);
    return 0;
  }
  for (const Verb& verb : kVerbs) {
    if (words[0] != verb.name) continue;
    const std::string summary = verb.listed ? verb.summary : fmt::format("{} is internal: {}", verb.name, verb.summary);
    Arguments arguments(verb.name, summary, {words.begin() + 1, words.end()});
    if (!verb.listed) arguments.set_usage_hint(summary + "; see torchpulse --help");
    return verb.run(arguments);
  }
  if (words[0].ends_with(".py")) throw Error(fmt::format("a verb is missing; try: torchpulse run {}", words[0]));
  throw Error(fmt::format("'{}' is not a verb; see torchpulse --help", words[0]));
}

}  // namespace
}  // namespace torchpulse

int main(int count, char** words) {
  using namespace torchpulse;
  try {
    const std::vector<std::string> command(words + 1, words + count);
    remember_secrets(command);
    const int status = dispatch(command);
    if (std::fflush(stdout) != 0) throw Error(fmt::format("cannot write the output: {}", std::strerror(errno)));
    return status;
  } catch (const Arguments::HelpShown&) {
    return 0;
  } catch (const std::exception& error) {
    std::fputs(("torchpulse: " + printable(error.what()) + "\n").c_str(), stderr);
    return 2;
  }
}
