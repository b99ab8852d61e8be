#include "analysis/rules/wording.h"

#include <fmt/format.h>

#include <cmath>

#include "base/units.h"

namespace torchpulse::rules {

std::string share_of_step(const RuleInput& input, double time) {
  return fmt::format("{} of the time ({} of a {} step)", format_share(time / input.step.time), format_duration(time),
                     format_duration(input.step.time));
}

std::string counted(double count, std::string_view noun) {
  const int64_t whole = std::llround(count);
  return fmt::format("{} {}{}", format_count(whole), noun, whole == 1 ? "" : "s");
}

std::string loader_option(const RuleInput& input, std::string_view name, std::string_view value) {
  if (input.framework == Framework::trainer) return fmt::format("dataloader_{}={} in TrainingArguments", name, value);
  return fmt::format("{}={} in the DataLoader", name, value);
}

std::string_view batch_size_option(const RuleInput& input) {
  if (input.framework == Framework::trainer) return "per_device_train_batch_size";
  return input.loader ? "the DataLoader's batch_size" : "the batch size";
}

std::string use_less_memory(const RuleInput& input) {
  const auto lower = fmt::format("Lower {}", batch_size_option(input));
  if (input.rank.source == StepSource::forward) return lower + ", and run the model under torch.inference_mode().";
  switch (input.framework) {
    case Framework::trainer:
      return lower + " and raise gradient_accumulation_steps to match, or set gradient_checkpointing=True.";
    case Framework::lightning:
      return lower + " and raise Trainer(accumulate_grad_batches=...) to match.";
    case Framework::accelerate:
      return lower + " and raise Accelerator(gradient_accumulation_steps=...) to match.";
    case Framework::none:
      break;
  }
  return lower +
         " and accumulate gradients over several batches, or recompute activations with torch.utils.checkpoint.";
}

}  // namespace torchpulse::rules
