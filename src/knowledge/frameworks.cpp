#include "knowledge/frameworks.h"

#include <fmt/format.h>

namespace torchpulse {
namespace {

constexpr std::string_view kLoader = "DataLoader", kArguments = "TrainingArguments", kTrainer = "Trainer",
                           kAccelerator = "Accelerator";

struct OptionRow {
  Framework framework;
  TrainingOption option;
  KeywordOption keyword;
};

constexpr OptionRow kOptionRows[] = {
    {Framework::none, TrainingOption::batch_size, {kLoader, "batch_size"}},
    {Framework::none, TrainingOption::num_workers, {kLoader, "num_workers"}},
    {Framework::none, TrainingOption::persistent_workers, {kLoader, "persistent_workers"}},
    {Framework::none, TrainingOption::prefetch_factor, {kLoader, "prefetch_factor"}},
    {Framework::none, TrainingOption::pin_memory, {kLoader, "pin_memory"}},

    {Framework::accelerate, TrainingOption::bf16, {kAccelerator, "mixed_precision", R"("bf16")"}},
    {Framework::accelerate, TrainingOption::fp16, {kAccelerator, "mixed_precision", R"("fp16")"}},
    {Framework::accelerate, TrainingOption::cpu, {kAccelerator, "cpu", "True"}},
    {Framework::accelerate, TrainingOption::non_blocking, {"DataLoaderConfiguration", "non_blocking", "True"}},
    {Framework::accelerate, TrainingOption::accumulation, {kAccelerator, "gradient_accumulation_steps"}},

    {Framework::lightning, TrainingOption::bf16, {kTrainer, "precision", R"("bf16-mixed")"}},
    {Framework::lightning, TrainingOption::fp16, {kTrainer, "precision", R"("16-mixed")"}},
    {Framework::lightning, TrainingOption::cpu, {kTrainer, "accelerator", R"("cpu")"}},
    {Framework::lightning, TrainingOption::best_device, {kTrainer, "accelerator", R"("auto")"}},
    {Framework::lightning, TrainingOption::cudnn_benchmark, {kTrainer, "benchmark"}},
    {Framework::lightning, TrainingOption::accumulation, {kTrainer, "accumulate_grad_batches"}},
    {Framework::lightning, TrainingOption::gradient_clipping, {kTrainer, "gradient_clip_val"}},
    {Framework::lightning, TrainingOption::save_interval, {"ModelCheckpoint", "every_n_train_steps"}},
    {Framework::lightning, TrainingOption::log_interval, {kTrainer, "log_every_n_steps"}},
    {Framework::lightning, TrainingOption::no_anomaly_detection, {kTrainer, "detect_anomaly", "False"}},

    {Framework::trainer, TrainingOption::bf16, {kArguments, "bf16", "True"}},
    {Framework::trainer, TrainingOption::fp16, {kArguments, "fp16", "True"}},
    {Framework::trainer, TrainingOption::tf32, {kArguments, "tf32", "True"}},
    {Framework::trainer, TrainingOption::cpu, {kArguments, "use_cpu", "True"}},
    {Framework::trainer, TrainingOption::fused_optimizer, {kArguments, "optim", R"("adamw_torch_fused")"}},
    {Framework::trainer, TrainingOption::compile, {kArguments, "torch_compile", "True"}},
    {Framework::trainer, TrainingOption::compile_mode, {kArguments, "torch_compile_mode"}},
    {Framework::trainer, TrainingOption::batch_size, {kArguments, "per_device_train_batch_size"}},
    {Framework::trainer, TrainingOption::num_workers, {kArguments, "dataloader_num_workers"}},
    {Framework::trainer, TrainingOption::persistent_workers, {kArguments, "dataloader_persistent_workers"}},
    {Framework::trainer, TrainingOption::prefetch_factor, {kArguments, "dataloader_prefetch_factor"}},
    {Framework::trainer, TrainingOption::pin_memory, {kArguments, "dataloader_pin_memory"}},
    {Framework::trainer, TrainingOption::non_blocking, {kArguments, "accelerator_config", R"({"non_blocking": True})"}},
    {Framework::trainer, TrainingOption::accumulation, {kArguments, "gradient_accumulation_steps"}},
    {Framework::trainer, TrainingOption::gradient_checkpointing, {kArguments, "gradient_checkpointing", "True"}},
    {Framework::trainer, TrainingOption::gradient_clipping, {kArguments, "max_grad_norm"}},
    {Framework::trainer, TrainingOption::save_by_steps, {kArguments, "save_strategy", R"("steps")"}},
    {Framework::trainer, TrainingOption::save_interval, {kArguments, "save_steps"}},
    {Framework::trainer, TrainingOption::log_interval, {kArguments, "logging_steps"}},
    {Framework::trainer, TrainingOption::no_nan_filter, {kArguments, "logging_nan_inf_filter", "False"}},
    {Framework::trainer, TrainingOption::no_cache_flushes, {kArguments, "torch_empty_cache_steps", "None"}},
};

std::string_view usual_variable(std::string_view owner) {
  if (owner == kLoader) return "loader";
  if (owner == kArguments) return "args";
  if (owner == kTrainer) return "trainer";
  return owner == kAccelerator ? "accelerator" : "options";
}

}  // namespace

Framework framework_named(std::string_view name) {
  if (name == "trainer") return Framework::trainer;
  if (name == "lightning") return Framework::lightning;
  return name == "accelerate" ? Framework::accelerate : Framework::none;
}

std::string KeywordOption::argument(std::string_view value) const {
  return fmt::format("{}={}", name, fixed_value.empty() ? value : fixed_value);
}

std::string KeywordOption::phrase(std::string_view value) const {
  if (owner == kLoader) return argument(value) + " in the DataLoader";
  if (owner == kArguments) return argument(value) + " in TrainingArguments";
  return fmt::format("{}({})", owner, argument(value));
}

std::string KeywordOption::mention() const {
  return owner == kArguments ? fmt::format("{} in {}", name, owner) : phrase();
}

std::optional<KeywordOption> own_option(Framework framework, TrainingOption option) {
  for (const OptionRow& row : kOptionRows) {
    if (row.framework == framework && row.option == option) return row.keyword;
  }
  return std::nullopt;
}

std::optional<KeywordOption> option_under(Framework framework, TrainingOption option) {
  const auto own = own_option(framework, option);
  return own ? own : own_option(Framework::none, option);
}

std::string constructor_line(std::string_view owner, std::string_view arguments) {
  return fmt::format("{} = {}(..., {})", usual_variable(owner), owner, arguments);
}

}  // namespace torchpulse
