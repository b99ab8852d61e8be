#include "tune/setting_specs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "tune/code_writer.h"

namespace torchpulse::tune {
namespace {

template <Feature kFeature>
Feature always(const Value& /*value*/) {
  return kFeature;
}

template <TrainingOption kOption>
void print_option(const Value& value, CodeWriter& code) {
  code.option(kOption, python_value(value));
}

void print_device(const Value& value, CodeWriter& code) {
  if (!code.option(TrainingOption::cpu)) code.set_up("device = torch.device(" + python_value(value) + ")");
}

void print_threads(const Value& value, CodeWriter& code) {
  code.set_up("torch.set_num_threads(" + python_value(value) + ")");
}

void print_thread_limit(const Value& value, CodeWriter& code) {
  code.set_up("torch.set_num_threads(" + python_value(value) + ")  # in place of the script's own call");
}

void print_launch_blocking(const Value& value, CodeWriter& code) {
  if (value == Value(false)) code.set_up(R"(os.environ.pop("CUDA_LAUNCH_BLOCKING", None)  # before CUDA starts)");
}

void print_anomaly_detection(const Value& value, CodeWriter& code) {
  if (value != Value(false)) return;
  code.set_up("torch.autograd.set_detect_anomaly(False)  # and remove any call or block that switches it on");
  code.option(TrainingOption::no_anomaly_detection);
  code.caution("Without anomaly detection, a NaN in the gradients raises no error.");
}

void print_collections(const Value& value, CodeWriter& code) {
  if (value != Value(false)) return;
  code.after_options("if step % 1000 == 0: gc.collect()  # and not in each step");
  code.caution("Collect more often if memory or the number of open files then grows.");
}

void print_flushes(const Value& value, CodeWriter& code) {
  if (value != Value(false)) return;
  code.option(TrainingOption::no_cache_flushes);
  const char* device = code.backend().device == DeviceKind::mps ? "mps" : "cuda";
  code.after_options(fmt::format("if step % 1000 == 0: torch.{}.empty_cache()  # and not in each step", device));
}

void print_attention(const Value& value, CodeWriter& code) {
  std::vector<std::string> order = {"FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"};
  const char initial = static_cast<char>(std::toupper(value_text(value).front()));
  std::stable_partition(order.begin(), order.end(), [&](const std::string& name) { return name.front() == initial; });
  code.set_up("from torch.nn.attention import SDPBackend as B, sdpa_kernel");
  code.set_up(fmt::format("kernels = sdpa_kernel([B.{}], set_priority=True)", fmt::join(order, ", B.")));
  code.set_up("kernels.__enter__()");
}

void print_cuda_graphs(const Value& value, CodeWriter& code) {
  if (value == Value(false)) return;
  code.after_options("model = torch.cuda.make_graphed_callables(model, (sample_inputs,))");
  code.after_options("# If the model runs under autocast, so must that line, with cache_enabled=False.");
  code.after_options(
      "# Make the optimizer with fused=True and capturable=True, and capture its step in torch.cuda.graph.");
  code.caution(
      "A graph repeats one call: it ignores new shapes, hooks, learning rates and what Python does in forward.");
}

void print_cudnn_benchmark(const Value& value, CodeWriter& code) {
  if (code.option(TrainingOption::cudnn_benchmark, python_value(value))) return;
  code.set_up("torch.backends.cudnn.benchmark = " + python_value(value));
}

void print_autograd_threads(const Value& value, CodeWriter& code) {
  code.set_up("torch.autograd.set_multithreading_enabled(" + python_value(value) + ")");
}

void print_channels_last(const Value& value, CodeWriter& code) {
  if (value == Value(false)) return;
  code.in_step("inputs = inputs.contiguous(memory_format=torch.channels_last)");
  code.after_model("outputs = outputs.contiguous()");
}

Feature precision_feature(const Value& value) {
  const auto& name = std::get<std::string>(value);
  if (name == "tf32") return Feature::tf32;
  return name == "bf16" ? Feature::bf16_autocast : Feature::fp16_autocast;
}

void print_loss_scaling(CodeWriter& code) {
  const Backend backend = code.backend();
  // python/torchpulse/_recipe/loss_scaling.py starts at the same scale.
  if (backend.device == DeviceKind::cuda && !backend.supports(Feature::grad_scaler)) {
    code.set_up("scaler = torch.cuda.amp.GradScaler(init_scale=4096)");
  } else {
    code.set_up(fmt::format("scaler = torch.amp.GradScaler({}, init_scale=4096)", code.device()));
  }
  if (backend.device == DeviceKind::mps && !backend.supports(Feature::grad_scaler)) {
    code.caution("This PyTorch has no GradScaler for a Mac's GPU. Update it, or use the recipe.");
  }
  code.after_loss("scaler.scale(loss).backward()");
  code.after_loss("scaler.unscale_(optimizer)  # clip gradients after this, and not in hooks");
  code.after_loss("scaler.step(optimizer)");
  code.after_loss("scaler.update()");
}

void print_precision(const Value& value, CodeWriter& code) {
  const Feature feature = precision_feature(value);
  if (feature == Feature::tf32) {
    if (!code.option(TrainingOption::tf32)) code.set_up("torch.backends.cuda.matmul.allow_tf32 = True");
    return;
  }
  const bool bf16 = feature == Feature::bf16_autocast;
  if (code.option(bf16 ? TrainingOption::bf16 : TrainingOption::fp16)) return;
  code.around_model(fmt::format("with torch.autocast({}, torch.{}):", code.device(), bf16 ? "bfloat16" : "float16"));
  code.after_model("outputs = outputs.float()");
  if (!bf16) print_loss_scaling(code);
}

void print_batch_size(const Value& value, CodeWriter& code) {
  if (!code.batch_flag_words().empty()) return code.set_up("# run it with " + code.batch_flag_words());
  code.option(TrainingOption::batch_size, python_value(value));
}

// The statement that gives a generator the seed `seed`.
std::string seeding(const LoaderGenerator& generator, const std::string& seed) {
  if (generator.kind == "torch") return fmt::format("{}.manual_seed({})", generator.path, seed);
  if (generator.kind == "seed") return fmt::format("{}.seed({})", generator.path, seed);
  return fmt::format("{0}.bit_generator.state = type({0}.bit_generator)({1}).state", generator.path, seed);
}

// PyTorch seeds only the global generators in a worker.
void print_worker_seeding(const std::vector<LoaderGenerator>& generators, CodeWriter& code) {
  const bool makes_loader = option_under(code.framework(), TrainingOption::num_workers)->owner == kDataLoader;
  int seeded = 0;
  for (const LoaderGenerator& generator : generators) {
    if (generator.kind.empty() || !makes_loader) {
      code.caution(fmt::format("Seed {} anew in each worker, or all will draw the same numbers.", generator.path));
      continue;
    }
    if (seeded == 0) {
      code.set_up("def seed_worker(_):");
      code.set_up("    dataset, seed = torch.utils.data.get_worker_info().dataset, torch.initial_seed() % 2**31");
      code.argument(kDataLoader, "worker_init_fn=seed_worker");
    }
    code.set_up("    " + seeding(generator, seeded == 0 ? "seed" : fmt::format("seed + {}", 1024 * seeded)));
    ++seeded;
  }
}

void print_workers(const Value& value, CodeWriter& code) {
  code.option(TrainingOption::num_workers, python_value(value));
  const auto& loader = code.facts().loader;
  if (loader && loader->workers == 0 && value != Value(int64_t{0})) print_worker_seeding(loader->generators, code);
}

void print_persistence(const Value& value, CodeWriter& code) {
  code.option(TrainingOption::persistent_workers, python_value(value));
  if (value == Value(false)) return;
  code.caution("Leave persistent_workers out if the dataset changes between epochs: only the recipe notices that.");
}

void print_fused(const Value& value, CodeWriter& code) {
  if (value == Value(false)) return;
  const std::string& known = code.facts().optimizer;
  const bool is_named = known == "Adam" || known == "SGD";
  if (!is_named && code.option(TrainingOption::fused_optimizer)) return;
  const char* remark = is_named || known == "AdamW" ? "" : "  # or Adam, or SGD";
  code.after_options(fmt::format("optimizer = torch.optim.{}(..., fused=True){}", is_named ? known : "AdamW", remark));
  if (known == "SGD") code.caution("Fused SGD with momentum fails on a layer that is unfrozen later.");
}

Feature compile_feature(const Value& value) {
  return std::get<std::string>(value) == "reduce-overhead" ? Feature::cuda_graphs : Feature::compile_training;
}

void print_compile(const Value& value, CodeWriter& code) {
  if (value == Value(std::string("inference"))) return code.after_options("model.compile()");
  if (code.option(TrainingOption::compile)) {
    code.option(TrainingOption::compile_mode, python_value(value));
    return;
  }
  code.after_options("model.compile(mode=" + python_value(value) + ")");
  code.caution("A compiled model takes no gradient penalty, and ignores hooks that are added later.");
}

void print_static_cache(const Value& value, CodeWriter& code) {
  if (value == Value(false)) return;
  code.after_options(R"(model.generation_config.cache_implementation = "static")");
  code.caution("generate() then compiles anew for each batch size, and for each text that is longer than any before.");
}

void print_inference_mode(const Value& value, CodeWriter& code) {
  if (value == Value(true)) code.after_options("model.generate = torch.inference_mode()(model.generate)");
}

void print_recomputing(const Value& value, CodeWriter& code) {
  if (code.option(TrainingOption::gradient_checkpointing)) return;
  const std::string blocks = value == Value(int64_t{100}) ? "each" : fmt::format("the first {}%", python_value(value));
  code.after_options(fmt::format("# In the model's forward(), for {} of its repeated blocks:", blocks));
  code.after_options("x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)");
  code.caution("Without the recipe, a recomputed BatchNorm updates its statistics twice a step.");
  if (code.backend().device == DeviceKind::mps)
    code.caution("Without the recipe, restore torch.mps.get_rng_state() for a recomputed dropout.");
}

void print_micro_batches(const Value& value, CodeWriter& code) {
  code.set_up(fmt::format("batch_size, accumulation = batch_size // {0}, accumulation * {0}", python_value(value)));
  code.option(TrainingOption::batch_size, "batch_size");
  code.option(TrainingOption::accumulation, "accumulation");
}

void print_expandable_segments(const Value& value, CodeWriter& code) {
  code.set_up(fmt::format(R"(os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:{}"  # before import torch)",
                          python_value(value)));
}

void print_cache_flush(const Value& value, CodeWriter& code) {
  code.after_options("# After each optimizer.step():");
  code.after_options(fmt::format("if torch.mps.driver_allocated_memory() > {} * 2**20:", python_value(value)));
  code.after_options("    torch.mps.empty_cache()");
}

}  // namespace

const std::vector<SettingSpec>& setting_specs() {
  static const std::vector<SettingSpec> specs = {
      {.name = "device",
       .values = {.words = {"cpu"}},
       .moves_random_stream = RandomShift::from_the_start,
       .print = print_device},
      {.name = "launch_blocking", .print = print_launch_blocking},
      {.name = "detect_anomaly", .switched = false, .print = print_anomaly_detection},
      {.name = "gc_collect", .switched = false, .print = print_collections},
      {.name = "empty_cache", .switched = false, .print = print_flushes},
      {.name = "num_threads", .values = {.lowest = 1, .highest = 1024}, .switched = int64_t{1}, .print = print_threads},
      {.name = "max_threads",
       .values = {.lowest = 1, .highest = 1024},
       .switched = int64_t{1},
       .print = print_thread_limit},
      {.name = "cudnn_benchmark",
       .slow_first_use = FirstUse::slow,
       .needs = always<Feature::cudnn_benchmark>,
       .print = print_cudnn_benchmark},
      {.name = "autograd_multithreading",
       .switched = false,
       .needs = always<Feature::autograd_threads>,
       .print = print_autograd_threads},
      {.name = "channels_last",
       .moves_random_stream = RandomShift::while_training,
       .switched = true,
       .risk = 3,
       .needs = always<Feature::channels_last>,
       .print = print_channels_last},
      {.name = "precision",
       .values = {.words = {"tf32", "bf16", "fp16"}},
       .switched = std::string("bf16"),
       .risk = 5,
       .needs = precision_feature,
       .print = print_precision},
      {.name = "attention",
       .values = {.words = {"cudnn", "flash", "efficient"}},
       .moves_random_stream = RandomShift::while_training,
       .switched = std::string("flash"),
       .risk = 2,
       .needs = always<Feature::attention_order>,
       .print = print_attention},
      {.name = "fused_optimizer", .switched = true, .needs = always<Feature::fused_adam>, .print = print_fused},
      {.name = "batch_size",
       .values = {.lowest = 1, .highest = int64_t{1} << 30},
       .moves_random_stream = RandomShift::while_training,
       .print = print_batch_size},
      {.name = "num_workers",
       .values = {.lowest = 0, .highest = 1024},
       .moves_random_stream = RandomShift::while_training,
       .print = print_workers},
      {.name = "persistent_workers", .moves_random_stream = RandomShift::while_training, .print = print_persistence},
      {.name = "prefetch_factor",
       .values = {.lowest = 1, .highest = 1024},
       .print = print_option<TrainingOption::prefetch_factor>},
      {.name = "pin_memory",
       .needs = always<Feature::pinned_memory>,
       .print = print_option<TrainingOption::pin_memory>},
      {.name = "compile",
       .values = {.words = {"default", "reduce-overhead", "inference"}},
       .moves_random_stream = RandomShift::while_training,
       .slow_first_use = FirstUse::compiles,
       .risk = 4,
       .needs = compile_feature,
       .print = print_compile},
      {.name = "cuda_graphs",
       .moves_random_stream = RandomShift::while_training,
       .switched = true,
       .risk = 1,
       .needs = always<Feature::graph_replay>,
       .print = print_cuda_graphs},
      {.name = "static_cache", .slow_first_use = FirstUse::compiles, .risk = 2, .print = print_static_cache},
      {.name = "inference_mode", .risk = 1, .print = print_inference_mode},
      {.name = "activation_checkpointing", .values = {.lowest = 1, .highest = 100}, .print = print_recomputing},
      {.name = "micro_batches",
       .values = {.lowest = 2, .highest = int64_t{1} << 20},
       .moves_random_stream = RandomShift::while_training,
       .print = print_micro_batches},
      {.name = "expandable_segments", .print = print_expandable_segments},
      {.name = "flush_cache_above", .values = {.lowest = 1, .highest = int64_t{1} << 30}, .print = print_cache_flush},
  };
  return specs;
}

const SettingSpec* setting_spec(const std::string& name) {
  const auto& specs = setting_specs();
  const auto found = std::find_if(specs.begin(), specs.end(), [&](const auto& spec) { return spec.name == name; });
  return found == specs.end() ? nullptr : &*found;
}

RandomShift random_shift(const Settings& settings) {
  RandomShift most = RandomShift::none;
  for (const auto& entry : settings) most = std::max(most, setting_spec(entry.first)->moves_random_stream);
  return most;
}

FirstUse first_use(const Settings& settings) {
  FirstUse slowest = FirstUse::quick;
  for (const auto& entry : settings) slowest = std::max(slowest, setting_spec(entry.first)->slow_first_use);
  return slowest;
}

int risk(const Settings& settings) {
  int highest = 0;
  for (const auto& entry : settings) highest = std::max(highest, setting_spec(entry.first)->risk);
  return highest;
}

bool is_switchable(const Settings& settings) {
  // Loss scaling cannot be taken out again.
  return setting<std::string>(settings, "precision") != "fp16" &&
         std::all_of(settings.begin(), settings.end(),
                     [](const auto& entry) { return setting_spec(entry.first)->switched.has_value(); });
}

Settings switchable_settings(const Backend& backend) {
  Settings settings;
  for (const SettingSpec& spec : setting_specs()) {
    const bool is_precision = spec.name == "precision";  // one of its other values may be supported
    if (spec.switched && (is_precision || is_supported({{spec.name, *spec.switched}}, backend)))
      settings[spec.name] = *spec.switched;
  }
  return settings;
}

double first_use_s(const Settings& settings, const Settings& change, int64_t operators) {
  constexpr double kCompilerS = 15, kCompiledOperatorS = 0.02, kSlowS = 2;
  if (first_use(settings) == FirstUse::compiles && risk(change) > 0)
    return kCompilerS + kCompiledOperatorS * static_cast<double>(operators);
  return first_use(change) == FirstUse::slow ? kSlowS : 0;
}

bool is_supported(const Settings& settings, const Backend& backend) {
  return std::all_of(settings.begin(), settings.end(), [&](const auto& entry) {
    const auto needs = setting_spec(entry.first)->needs;
    return !needs || backend.supports(needs(entry.second));
  });
}

}  // namespace torchpulse::tune
