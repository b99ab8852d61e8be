#include "tune/runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "analysis/report.h"
#include "analysis/silence.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/secrets.h"
#include "base/units.h"
#include "knowledge/device_kind.h"
#include "launch/obstacle.h"
#include "launch/sandbox.h"
#include "store/notes.h"
#include "store/reader.h"
#include "tune/duel_channel.h"
#include "tune/failure.h"

namespace torchpulse::tune {
namespace {

double seconds_since(int64_t start_ns) { return static_cast<double>(now_ns() - start_ns) / kSecond; }

void use_plan(const Plan& plan, const fs::path& result, RecordOptions& options) {
  options.plugins.emplace_back("torchpulse._trial.plugin");
  auto& environment = options.command.environment;
  environment["TORCHPULSE_TRIAL"] = dump_json({{"result", result.string()},
                                               {"warmup_steps", plan.warmup_steps},
                                               {"warmup_s", plan.warmup_s},
                                               {"least_steps", plan.least_steps},
                                               {"least_s", plan.least_s},
                                               {"most_s", plan.most_s},
                                               {"pause_wait_s", plan.pause_wait_s},
                                               {"last_step", plan.last_step},
                                               {"compares", plan.compares},
                                               {"duels", plan.duelling ? result.parent_path().string() : ""},
                                               {"awaits_training", plan.awaits_training},
                                               {"reseed", plan.reseed}},
                                              -1);
  if (plan.duelling) environment["TORCHPULSE_SWITCHABLE"] = dump_json(settings_json(plan.duelling->switchable), -1);
  environment["PYTHONHASHSEED"] = environment_variable("PYTHONHASHSEED").value_or("0");
  environment["PYTHONUNBUFFERED"] = "1";
  if (plan.batch_parts > 1) {
    options.plugins.emplace_back("torchpulse._trial.smaller");
    environment["TORCHPULSE_TRIAL_PARTS"] = std::to_string(plan.batch_parts);
  }
  if (const auto share = plan.mps_memory_share) {
    // PyTorch refuses a high watermark below its default low one, so both are set.
    environment["PYTORCH_MPS_HIGH_WATERMARK_RATIO"] = fmt::format("{:.3f}", *share);
    environment["PYTORCH_MPS_LOW_WATERMARK_RATIO"] = fmt::format("{:.3f}", 0.8 * *share);
  }
}

std::string end_of_file(const Fd& file) {
  constexpr off_t kKept = 16 * kKiB;
  std::string text(kKept, '\0');
  const off_t start = std::max<off_t>(lseek(file.get(), 0, SEEK_END) - kKept, 0);
  text.resize(static_cast<size_t>(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), start), 0)));
  return text;
}

std::optional<LoaderFacts> loader_facts(const Json& loader) {
  if (loader.is_null()) return std::nullopt;
  std::vector<LoaderGenerator> generators;
  for (const Json& generator : loader.at("generators"))
    generators.push_back({generator.at("path"), generator.at("kind")});
  const auto text = [&loader](const char* key) { return loader.at(key).get<std::string>(); };
  return LoaderFacts{.workers = loader.at("workers"),
                     .prefetch_factor = loader.at("prefetch_factor"),
                     .persistent = loader.at("persistent"),
                     .pinned = loader.at("pinned"),
                     .batch_size = loader.at("batch_size").get<std::optional<int64_t>>(),
                     .batches = loader.at("batches").get<std::optional<int64_t>>(),
                     .kind = loader.at("kind"),
                     .hazard = loader.at("hazard"),
                     .generators = generators,
                     .worker_kind = worker_kind(text("start_method"), text("sharing_strategy")),
                     .made_anew = loader.at("made_anew")};
}

void read_trial_result(const Json& result, Measurement& measurement) {
  measurement.script_ended = !result.at("stopped").get<bool>();
  measurement.steps = result.at("steps");
  measurement.warmup_steps = result.at("warmup_steps");
  measurement.warm_at_s = result.at("warm_at_s");
  measurement.bytecode_s = result.at("bytecode_s");
  measurement.timed_s = result.at("timed_s");
  measurement.step_times_s = result.at("step_times_s").get<Times>();
  measurement.ending_s = result.at("ending_s");
  measurement.agreement = parse_agreement(result.at("agreement"));
  measurement.warnings = result.at("warnings").get<std::vector<std::string>>();
  for (const Json& loss : result.at("losses")) {
    measurement.losses.push_back(loss.is_string() ? std::nan("") : loss.get<std::optional<double>>());
  }
  ScriptFacts& facts = measurement.facts;
  facts.training_ahead = result.at("training_ahead");
  facts.infers = result.at("infers");
  facts.generates = result.at("generates");
  facts.can_fuse = result.at("can_fuse");
  facts.cudnn_benchmark = result.at("cudnn_benchmark");
  facts.threads = result.at("threads");
  facts.tf32 = result.at("tf32");
  facts.operators = result.at("operators");
  facts.attention = result.at("attention");
  facts.infers_first = result.at("infers_first");
  facts.steps_to_epoch_end = result.at("steps_to_epoch_end").get<std::optional<double>>();
  facts.first_epoch_steps = result.at("first_epoch_steps").get<std::optional<int64_t>>();
  const Json& habits = result.at("habits");
  facts.habits = {habits.at("gc_collect"),        habits.at("empty_cache"),       habits.at("gc_collect_share"),
                  habits.at("empty_cache_share"), habits.at("detects_anomalies"), habits.at("blocks_launches"),
                  habits.at("sets_threads")};
  facts.cores = habits.at("usable_cores");
  facts.loader = loader_facts(result.at("loader"));
}

void read_notes(const Rank& rank, ScriptFacts& facts) {
  bool half = false;
  for (const ModelNote& model : notes_of<ModelNote>(rank)) {
    facts.has_model = true;
    facts.has_convolutions |= model.has_conv.is_true();
    facts.has_batch_norm |= model.has_batch_norm.is_true();
    facts.float32 |= model.has_float32_weights();
    half |= model.autocasts_to_half();
  }
  facts.float32 &= !half;
  if (const auto optimizer = last_note<OptimizerNote>(rank)) facts.optimizer = optimizer->class_name.value_or("");
  facts.compiled = last_note<CompileNote>(rank).has_value();
  if (const auto framework = last_note<FrameworkNote>(rank)) facts.framework = framework->name.value_or("");
}

void read_steps(const Rank& rank, Measurement& measurement) {
  double samples = 0, counted = 0, restart_ns = 0, total_ns = 0;
  // The trial and the run end with the same step. The trial may have missed earlier ones, while the rule was unsettled.
  const int64_t missed = std::max<int64_t>(std::ssize(rank.steps) - measurement.steps, 0);
  const auto steps = std::span(rank.steps).subspan(static_cast<size_t>(missed));
  for (const Step& step : steps.subspan(std::min(static_cast<size_t>(measurement.warmup_steps), steps.size()))) {
    samples += step.samples;
    counted += step.samples > 0;
    restart_ns += static_cast<double>(step.restart_ns);
    total_ns += static_cast<double>(step.duration_ns());
  }
  for (const Step& step : steps) measurement.shapes.push_back(step.shape);
  measurement.facts.shapes = std::ssize(std::set(measurement.shapes.begin(), measurement.shapes.end()));
  // A recipe reads the first batches itself if the dataset sets itself up, and only then starts workers.
  constexpr size_t kSetUpSteps = 4;
  for (const Step& step : std::span(rank.steps).first(std::min(kSetUpSteps, rank.steps.size()))) {
    const double seconds = static_cast<double>(step.phase_ns[Phase::data]) / kSecond;
    measurement.first_batch_s = std::max(measurement.first_batch_s, seconds);
  }
  if (counted > 0) measurement.samples_per_step = samples / counted;
  if (total_ns > 0) measurement.facts.restart_share = restart_ns / total_ns;

  // With no backward call, the loss is what the script reads.
  Losses& losses = measurement.losses;
  if (std::any_of(losses.begin(), losses.end(), [](const auto& loss) { return loss.has_value(); })) return;
  for (size_t i = 0; i < std::min(steps.size(), losses.size()); ++i) {
    if (steps[i].has_loss) losses[i] = steps[i].loss;
  }
}

void read_memory(const Run& run, Measurement& measurement) {
  const Rank& rank = run.main();
  const Summary& summary = measurement.summary;
  const DeviceKind device = device_kind(rank.device.type);
  // Metal's watermarks test what the driver holds, and before 2.13 it has no peak of what tensors hold.
  measurement.peak_memory_bytes = device == DeviceKind::cpu   ? summary.peak_process_bytes
                                  : device == DeviceKind::mps ? summary.peak_reserved_bytes
                                                              : summary.peak_allocated_bytes;
  if (!rank.memory.empty()) measurement.resting_memory_bytes = rank.memory.back().allocated_bytes;
  for (const SensorSample& sample : rank.sensors) {
    if (!sample.host_memory_used_bytes || !run.info.host_memory_bytes) continue;
    measurement.facts.free_host_memory_bytes =
        *run.info.host_memory_bytes - *sample.host_memory_used_bytes + sample.process_bytes.value_or(0);
    break;
  }
}

void read_run(const Run& whole, Measurement& measurement) {
  const Run run = source_view(whole, whole.main().source);
  const Report report = analyze(run);
  measurement.summary = report.summary;
  measurement.memory = report.memory;
  measurement.statuses = recipe_status(run.info, run.main());
  ScriptFacts& facts = measurement.facts;
  for (const Finding& finding : with_silenced(report)) {
    double& gain = facts.findings[finding.id];
    gain = std::max(gain, finding.expected_speedup.value_or(1));
  }
  facts.device = run.main().device;
  facts.device.name = device_name(run);
  facts.torch_version = run.main().torch_version;
  facts.cores = std::min(facts.cores, run.info.cpu_cores.value_or(facts.cores));
  read_notes(run.main(), facts);
  read_steps(run.main(), measurement);
  read_memory(run, measurement);
}

void describe_failure(const Exit& exit, const Run& run, Measurement& measurement) {
  const bool no_memory = run.info.oom_killed || says_out_of_memory(measurement.output);
  measurement.outcome = no_memory ? Outcome::out_of_memory : Outcome::failed;
  measurement.detail = exit.signal ? "killed by " + signal_name(*exit.signal) : cause_of_failure(measurement.output);
  if (measurement.detail.empty()) measurement.detail = fmt::format("exit status {}", exit.code.value_or(-1));
}

// Neither a failure that the protection caused nor a run that we could not see is the script's fault.
void describe_obstacle(const Sandbox& sandbox, Measurement& measurement) {
  // A wrapper may go on after a line that was refused, and end well.
  const bool ended_idle = measurement.ok() && measurement.steps == 0;
  const bool went_wrong = measurement.outcome == Outcome::failed || ended_idle;
  const auto obstacle = went_wrong ? sandbox.obstacle(measurement.output) : std::nullopt;
  if (obstacle) {
    if (ended_idle) measurement.detail = "it ended before its first step";
    measurement.outcome = Outcome::failed;
    measurement.detail = protection_failure_text(measurement.detail, *obstacle);
  } else if (measurement.ok() && !sandbox.attached()) {
    measurement.outcome = Outcome::failed;
    measurement.detail = fmt::format("the command started no Python that could be measured; {}", kNotAttachedAdvice);
  } else {
    return;
  }
  measurement.obstructed = true;
}

Measurement measure_in_sandbox(RecordOptions options, const Protection& protection, const Plan& plan, const Fd& log) {
  const Sandbox sandbox(protection);
  const TemporaryFolder folder;
  const fs::path result_file = sandbox.results() / "trial.json";
  options.folder = folder.path() / "run";
  use_plan(plan, result_file, options);
  options.sandbox = &sandbox;

  std::optional<Outcome> cut;
  const int64_t start = now_ns();
  std::optional<DuelChannel> duels;
  std::exception_ptr failure;
  if (plan.duelling) duels.emplace(sandbox.results(), *plan.duelling);
  options.is_awaited = [&] {
    try {
      if (duels && !failure) duels->serve(seconds_since(start));
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    return false;
  };
  options.on_progress = [&, go_on = options.on_progress](const Progress& progress) {
    if (seconds_since(start) > plan.kill_after_s) cut = Outcome::timed_out;
    if (!go_on(progress)) cut = Outcome::interrupted;
    return !cut && !failure;
  };
  const Exit exit = record(options);
  options.is_awaited();
  if (failure) std::rethrow_exception(failure);
  sandbox.require_started();
  if (cut) return {.outcome = *cut, .output = end_of_file(log)};

  const auto text = try_read_file(result_file, 64 * kMiB);
  const Json result = text ? Json::parse(*text, nullptr, false) : Json();
  if (result.contains("world_size")) return {.outcome = Outcome::distributed, .detail = result["world_size"].dump()};
  Measurement measurement{.outcome = Outcome::measured};
  const Run run = load_run(options.folder);
  if (result.is_object()) read_trial_result(result, measurement);
  read_run(run, measurement);
  // A trial that was stopped takes its launcher down with it, so only then does the exit status say nothing.
  if (!result.is_object()) measurement.script_ended = true;
  if (measurement.script_ended) measurement.output = end_of_file(log);
  if (measurement.script_ended && !exit.ok()) describe_failure(exit, run, measurement);
  describe_obstacle(sandbox, measurement);
  return measurement;
}

}  // namespace

Measurement run_script(const std::vector<std::string>& command, const Protection& protection, const Recipe& recipe,
                       const Plan& plan, const fs::path& log, const std::function<bool(const Progress&)>& go_on) {
  const int64_t start = now_ns();
  const Fd output(open(log.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_APPEND, 0666));
  if (!output) throw Error(fmt::format("cannot write {}: {}; choose another --out", log.string(), strerror(errno)));
  // Kernel records would slow some of the few steps that are timed.
  RecordOptions options{.command = {.words = command, .out = output.get(), .err = output.get()},
                        .name = "trial",
                        .gpu_timing = "sensors",
                        .on_progress = go_on};
  use_recipe(recipe, options);
  Measurement measurement = measure_in_sandbox(options, protection, plan, output);
  hide_secrets(measurement);
  measurement.process_s = seconds_since(start);
  remove_secrets_from_file(log);
  return measurement;
}

}  // namespace torchpulse::tune
