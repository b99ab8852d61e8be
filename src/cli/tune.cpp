#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>

#include "base/clock.h"
#include "base/json.h"
#include "base/secrets.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/file_guard.h"
#include "cli/outputs.h"
#include "cli/verbs.h"
#include "launch/python.h"
#include "present/html/html.h"
#include "present/terminal/tune_text.h"
#include "store/catalog.h"
#include "tune/batch.h"
#include "tune/plain_code.h"
#include "tune/runner.h"
#include "tune/search.h"

namespace torchpulse {
namespace {

struct TuneRequest {
  std::vector<std::string> words;
  std::string out, html, batch_flag, only, skip, resolve;
  std::optional<double> budget_s;
  std::optional<int64_t> memory_bytes;
  bool json = false, batch = false, fit = false;
};

TuneRequest parse_tune_request(Arguments& arguments) {
  TuneRequest request;
  arguments.option("--out", "DIR", request.out, "Where recipe.json goes (default: a new folder in torchpulse-runs)");
  arguments.flag("--json", request.json, "Print the result as JSON");
  arguments.option("--html", "FILE", request.html, "Also write the result as a web page");
  arguments.number("--budget", "SECONDS", request.budget_s, 1, 1e6,
                   "The most time to spend (default: 120; with --fit 300)");
  arguments.flag("--batch", request.batch, "Also try larger batches, through the script's DataLoader");
  arguments.option("--batch-flag", "FLAG", request.batch_flag,
                   "Also try larger batches, through the script's own flag: --batch-flag=--batch-size");
  arguments.flag("--fit", request.fit, "Look for the fastest settings with which the script fits its memory");
  arguments.size("--memory", request.memory_bytes,
                 "With --fit: the memory to fit, as in 8GiB (default: all it may take)");
  arguments.option("--only", "SETTINGS", request.only, "Try only these settings, as in precision,num_workers");
  arguments.option("--skip", "SETTINGS", request.skip, "Do not try these settings, as in compile");
  arguments.option("--resolve", "RECIPE", request.resolve, "Only check a recipe (- for stdin), and print what it sets");
  arguments.command(request.words);
  arguments.parse();
  request.batch |= !request.batch_flag.empty() || request.only.find("batch_size") != std::string::npos;
  request.fit |= request.memory_bytes.has_value();
  request.budget_s = request.budget_s.value_or(request.fit ? 300 : 120);
  if (request.fit && (request.batch || !request.html.empty()))
    throw Error("--fit keeps the batch size and writes no page; leave out --batch, --batch-flag and --html");
  return request;
}

std::set<std::string> named_settings(const std::string& option, const std::string& list) {
  const std::vector<std::string> known = tune::setting_names();
  std::set<std::string> names;
  for (const std::string& name : split(list, ',')) {
    if (name.empty()) continue;
    if (std::count(known.begin(), known.end(), name) == 0) {
      throw Error(fmt::format("{}: '{}' is not a setting; use {}", option, name, fmt::join(known, ", ")));
    }
    names.insert(name);
  }
  return names;
}

std::set<std::string> skipped_settings(const TuneRequest& request) {
  std::set<std::string> skipped = named_settings("--skip", request.skip);
  const std::set<std::string> only = named_settings("--only", request.only);
  for (const std::string& name : tune::setting_names()) {
    if (!only.empty() && !only.contains(name)) skipped.insert(name);
  }
  return skipped;
}

// For torchpulse.apply(), whose words are sys.argv.
int resolve_recipe(const TuneRequest& request) {
  const tune::Recipe recipe = request.resolve == "-" ? tune::parse_recipe(read_file("/dev/stdin", kMiB), "the recipe")
                                                     : tune::read_recipe(request.resolve);
  fmt::print("{}\n", dump_json({{"settings", tune::plugin_json(recipe)},
                                {"code", tune::plain_code(recipe, {})},
                                {"argv", tune::with_batch_flag(recipe, request.words)},
                                {"warnings", tune::recipe_warnings(recipe)}}));
  return 0;
}

fs::path make_tune_folder(const TuneRequest& request) {
  const auto script = std::find_if(request.words.begin(), request.words.end(),
                                   [](const std::string& word) { return word.ends_with(".py"); });
  const fs::path name = fs::path(script == request.words.end() ? request.words.front() : *script).stem();
  const std::string time = format_local_time(unix_ns(), "%Y%m%d-%H%M%S");
  const fs::path folder = request.out.empty() ? fs::path(kRunsFolder) / fmt::format("{}-tune-{}", time, name.string())
                                              : fs::path(request.out);
  if (request.out.empty()) make_runs_folder();
  std::error_code error;
  fs::create_directories(folder / "trial-logs", error);
  if (error) throw Error(fmt::format("cannot create {}: {}; choose another --out", folder.string(), error.message()));
  return folder;
}

volatile std::sig_atomic_t tune_interrupted = 0;

// A signal ends the search, within half a second, with the best so far.
void stop_tuning_on_signals() {
  struct sigaction action {};
  action.sa_handler = [](int) { tune_interrupted = 1; };
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
  // Under nohup, a closed terminal must not end it.
  if (struct sigaction before{}; sigaction(SIGHUP, nullptr, &before) == 0 && before.sa_handler != SIG_IGN)
    sigaction(SIGHUP, &action, nullptr);
}

// A line for each verdict, and on a terminal a last line that keeps changing.
class TuneProgress {
 public:
  explicit TuneProgress(double budget_s) : budget_s_(budget_s) {}
  TuneProgress(const TuneProgress&) = delete;
  TuneProgress& operator=(const TuneProgress&) = delete;
  ~TuneProgress() { show_status(""); }

  void start_process(const std::string& purpose) {
    purpose_ = purpose;
    if (!terminal_.interactive) print("next: " + purpose);
  }

  void update(const Progress& progress) const {
    const std::string state = progress.steps > 0 ? "step " + format_count(progress.steps) : "starting";
    show_status(clip(fmt::format("{} {}: {}", clock(), state, purpose_), terminal_.columns - 1));
  }

  template <typename Tried>
  void verdict(const Tried& tried) const {
    print(tune_verdict_line(tried, terminal_));
  }

 private:
  std::string clock() const { return fmt::format("[{:3}/{:.0f} s]", (now_ns() - start_ns_) / kSecond, budget_s_); }

  void show_status(const std::string& line) const {
    if (terminal_.interactive) write_all(STDERR_FILENO, "\r\x1b[K" + line);
  }

  void print(const std::string& line) const {
    show_status("");
    write_all(STDERR_FILENO, fmt::format("{} {}\n", clock(), line));
  }

  Terminal terminal_ = Terminal::of(STDERR_FILENO);
  int64_t start_ns_ = now_ns();
  double budget_s_;
  std::string purpose_;
};

tune::Lab make_lab(const TuneRequest& request, const Protection& protection, const std::vector<std::string>& command,
                   const fs::path& logs, TuneProgress& progress) {
  const auto runner = [&, processes = 0](const tune::Recipe& recipe, const tune::Plan& plan) mutable {
    const std::string settings = plan.duelling ? "switching" : tune::settings_text(recipe.settings);
    std::string name =
        fmt::format("{:02}-{}.log", ++processes, settings.empty() ? "baseline" : settings.substr(0, 200));
    std::erase(name, ' ');
    return tune::run_script(command, protection, recipe, plan, logs / name, [&](const Progress& now) {
      progress.update(now);
      return !tune_interrupted;
    });
  };
  return {runner, *request.budget_s, [&](const std::string& purpose) { progress.start_process(purpose); }};
}

tune::FitResult run_fit(const TuneRequest& request, const Protection& protection,
                        const std::vector<std::string>& command, const fs::path& logs) {
  TuneProgress progress(*request.budget_s);
  tune::Lab lab = make_lab(request, protection, command, logs, progress);
  return tune::search_for_fit(lab, {request.memory_bytes, skipped_settings(request),
                                    [&](const tune::FitTrial& trial) { progress.verdict(trial); }});
}

tune::Result run_search(const TuneRequest& request, tune::SearchOptions options, const Protection& protection,
                        const std::vector<std::string>& command, const fs::path& logs) {
  constexpr double kBatchShareOfBudget = 0.45;
  TuneProgress progress(*request.budget_s);
  tune::Lab lab = make_lab(request, protection, command, logs, progress);
  const auto on_verdict = [&](const auto& tried) { progress.verdict(tried); };
  options.on_verdict = on_verdict;
  options.reserve_s = request.batch ? kBatchShareOfBudget * *request.budget_s : 0;
  tune::Result result = tune::search(lab, options);
  if (request.batch && !lab.interrupted()) {
    tune::sweep_batch_sizes(
        lab, {request.batch_flag, tune::flag_value(command, request.batch_flag).value_or(""), on_verdict}, result);
  }
  result.stopped = lab.stopped();
  result.elapsed_s = lab.elapsed_s();
  result.budget_s = lab.budget_s();
  return result;
}

void show_scripts_output(const std::string& output) {
  constexpr size_t kLines = 60;
  const std::vector<std::string> lines = split(output, '\n');
  for (size_t i = lines.size() - std::min(lines.size(), kLines); i < lines.size(); ++i) {
    // Of a progress bar, only its last state.
    const std::string line = lines[i].substr(lines[i].rfind('\r', lines[i].size() - 2) + 1);
    if (!line.empty()) fmt::print(stderr, "{}\n", printable(line));
  }
}

// Writes tune.json, and returns what it holds.
Json write_document(const Json& document, const Json& protection, const fs::path& folder) {
  Json json = json_without_secrets(document);
  // A path is to be used as it stands, whatever it looks like.
  json["recipe"] = document["recipe"];
  json["protection"] = protection;
  write_file(folder / "tune.json", dump_json(json) + '\n');
  return json;
}

std::string command_with_recipe(const TuneRequest& request, const fs::path& recipe_file) {
  std::vector<std::string> use = {"torchpulse", "run", "--recipe", recipe_file.string()};
  if (!request.words.front().ends_with(".py")) use.emplace_back("--");
  use.insert(use.end(), request.words.begin(), request.words.end());
  return shell_join(use);
}

int write_fit_result(const TuneRequest& request, tune::FitResult result, const Json& protection,
                     const fs::path& folder) {
  const fs::path recipe_file = folder / "recipe.json";
  result.recipe.made_for = tune::this_hardware();
  if (result.chosen) write_file(recipe_file, dump_json(tune::recipe_json(result.recipe)) + '\n');
  const Json json = write_document(tune::fit_json(result, request.words, recipe_file), protection, folder);
  const Terminal terminal = Terminal::of(STDOUT_FILENO);
  fmt::print("{}", request.json ? dump_json(json) + '\n'
                                : (terminal.interactive ? "\n" : "") +
                                      fit_text(result, command_with_recipe(request, recipe_file), terminal));
  return result.chosen ? 0 : 1;
}

void write_tune_result(const TuneRequest& request, tune::Result result, const Json& protection,
                       const fs::path& folder) {
  const fs::path recipe_file = folder / "recipe.json";
  result.recipe.speedup = result.total_gain().factor;
  result.recipe.unconfirmed = !result.recipe.settings.empty() && !result.confirmed;
  result.recipe.made_for = tune::this_hardware();
  write_file(recipe_file, dump_json(tune::recipe_json(result.recipe)) + '\n');
  const Json json = write_document(tune::result_json(result, request.words, recipe_file), protection, folder);
  const Terminal terminal = Terminal::of(STDOUT_FILENO);
  fmt::print("{}", request.json ? dump_json(json) + '\n'
                                : (terminal.interactive ? "\n" : "") +
                                      tune_text(result, command_with_recipe(request, recipe_file), terminal));
  if (!request.html.empty()) write_file(request.html, tune_page(json));
}

}  // namespace

int tune_verb(Arguments& arguments) {
  const TuneRequest request = parse_tune_request(arguments);
  if (!request.resolve.empty()) return resolve_recipe(request);
  const std::vector<std::string> command = user_command(request.words);
  const tune::SearchOptions options{.skipped = skipped_settings(request)};
  refuse_to_replace_other_file(request.html, OutputKind::page);
  if (!request.out.empty()) {
    for (const char* name : {"recipe.json", "tune.json"})
      refuse_to_replace_other_file(fs::path(request.out) / name, OutputKind::tune_document);
  }
  FileGuard guard;
  const fs::path folder = make_tune_folder(request);
  // Better to find a bad path now than after the search.
  if (!request.html.empty()) const AtomicFile trial_of_the_path(request.html);
  const TemporaryFolder bytecode;
  guard.add_cache("TORCHPULSE_BYTECODE", bytecode.path());
  guard.announce();
  guard.start({folder / "trial-logs"});
  stop_tuning_on_signals();
  try {
    if (request.fit) {
      const tune::FitResult fitted = run_fit(request, guard.protection(), command, folder / "trial-logs");
      return write_fit_result(request, fitted, guard.finish(), folder);
    }
    const tune::Result result = run_search(request, options, guard.protection(), command, folder / "trial-logs");
    write_tune_result(request, result, guard.finish(), folder);
  } catch (const tune::BaselineError& error) {
    show_scripts_output(error.output);
    throw;
  }
  return 0;
}

}  // namespace torchpulse
