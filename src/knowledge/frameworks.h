// What the training frameworks call their options.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace torchpulse {

// One that is built on another comes after it. `none` is plain PyTorch.
enum class Framework : uint8_t { none, accelerate, lightning, trainer };

// From the name in a framework note; `none` for any other.
Framework framework_named(std::string_view name);

enum class TrainingOption : uint8_t {
  bf16,
  fp16,
  tf32,
  cpu,
  best_device,
  fused_optimizer,
  compile,
  compile_mode,
  cudnn_benchmark,
  batch_size,
  num_workers,
  persistent_workers,
  prefetch_factor,
  pin_memory,
  non_blocking,
  accumulation,
  gradient_checkpointing,
  gradient_clipping,
  save_by_steps,
  save_interval,
  log_interval,
  no_nan_filter,
  no_anomaly_detection,
  no_cache_flushes,
};

// A keyword argument of a class's constructor.
struct KeywordOption {
  std::string_view owner;  // the class, as "TrainingArguments"
  std::string_view name;
  std::string_view fixed_value;  // in Python; empty if the user chooses one

  // `bf16=True`, `save_steps=500`. `value` is Python too, and counts only without a fixed one.
  std::string argument(std::string_view value = "...") const;
  // For a sentence: `bf16=True in TrainingArguments`, `Trainer(precision="bf16-mixed")`.
  std::string phrase(std::string_view value = "...") const;
  // For a sentence that gives no value: `max_grad_norm in TrainingArguments`, `Trainer(gradient_clip_val=...)`.
  std::string mention() const;
};

// The framework's own option, if it has one. Those of `none` are the DataLoader's.
std::optional<KeywordOption> own_option(Framework framework, TrainingOption option);

// The framework's own option, or else that of plain PyTorch.
std::optional<KeywordOption> option_under(Framework framework, TrainingOption option);

// The line that passes `arguments` to an option's owner: `args = TrainingArguments(..., bf16=True)`.
std::string constructor_line(std::string_view owner, std::string_view arguments);

}  // namespace torchpulse
