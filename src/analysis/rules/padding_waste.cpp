#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/rules/kernel_mix.h"
#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "analysis/tokens.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

struct PaddedBatches {
  double count = 0, cells = 0, tokens = 0;
  double needed = 0;  // the cells, had each been padded only to its own longest text
  double width = 0, longest = 0;
  std::string source;
  std::optional<Location> location;
};

// A GPU keeps something for each shape, so it wants few of them: about eight, up to the widest batch.
double padding_multiple(const RuleInput& input) {
  double multiple = 8;
  for (const PaddingNote& note : notes_of<PaddingNote>(input.rank)) {
    while (!input.on_cpu() && multiple < 64 && 16 * multiple <= static_cast<double>(note.width.value_or(0)))
      multiple *= 2;
  }
  return multiple;
}

PaddedBatches padded_batches(const RuleInput& input) {
  const double multiple = padding_multiple(input);
  PaddedBatches all;
  for (const PaddingNote& note : notes_of<PaddingNote>(input.rank)) {
    if (note.packed.is_true()) return {};
    if (!note.rows || !note.width || !note.longest || !note.tokens) continue;
    const auto rows = static_cast<double>(*note.rows), width = static_cast<double>(*note.width);
    const auto longest = static_cast<double>(*note.longest);
    all.count += 1;
    all.cells += rows * width;
    all.tokens += static_cast<double>(*note.tokens);
    all.needed += rows * std::min(std::ceil(longest / multiple) * multiple, width);
    all.width = std::max(all.width, width);
    all.longest = std::max(all.longest, longest);
    all.source = note.source.value_or("attention_mask");
    all.location = note.location;
  }
  return all;
}

// Shorter batches take as many launches and the same update, so only the passes' own arithmetic shrinks.
double saving(const RuleInput& input, double work, double kept_share) {
  constexpr double kHostTimeOfKernel = 20 * kMicrosecond;
  const MeanStep& step = input.step;
  const double saved = work * (1 - kept_share);
  if (input.on_cpu()) return saved;
  double host = step.phase[Phase::data] + step.phase[Phase::checkpoint] + step.phase[Phase::evaluation];
  if (const auto kernels = kernels_of_step(input.rank)) host += kernels->count * kHostTimeOfKernel;
  return std::min(saved, step.time - std::min(host, step.time - step.phase[Phase::sync]));
}

std::string trimming_advice(const RuleInput& input, const PaddedBatches& batches) {
  const double multiple = padding_multiple(input);
  const std::string start = "Unless the model drops padding by itself, pad each batch only to its own longest text: ";
  if (input.framework == Framework::trainer) {
    return fmt::format(
        "{}tokenize without padding=\"max_length\", and give Trainer data_collator=DataCollatorWithPadding(tokenizer, "
        "pad_to_multiple_of={}).",
        start, multiple);
  }
  const std::string padding =
      start + (input.loader ? "in the DataLoader's collate_fn, " : "") + "use nn.utils.rnn.pad_sequence";
  if (batches.source != "attention_mask") return padding + ".";
  return fmt::format("{}, or a tokenizer with padding=\"longest\" and pad_to_multiple_of={}.", padding, multiple);
}

std::string grouping_advice(const RuleInput& input) {
  return fmt::format(
      "Put texts of like length in one batch, with {}. For a language model, pack short texts together{}.",
      input.framework == Framework::trainer
          ? "train_sampling_strategy=\"group_by_length\" in TrainingArguments (group_by_length=True "
            "before transformers 5)"
          : "a batch_sampler that sorts them within large shuffled groups",
      input.framework == Framework::trainer ? " (DataCollatorWithFlattening)" : "");
}

}  // namespace

Findings padding_waste(const RuleInput& input) {
  constexpr double kFewestBatches = 3, kMostNeeded = 0.6, kMostReal = 0.5, kSlackOfGroups = 1.25;
  const PaddedBatches batches = padded_batches(input);
  const std::optional<Tokens> tokens = tokens_of(input.rank, input.summary);
  if (batches.count < kFewestBatches || !tokens) return {};
  const double real = batches.tokens / batches.cells, needed = batches.needed / batches.cells;
  const bool is_too_wide = needed <= kMostNeeded;
  if (!is_too_wide && real * (1 + tokens->relative_error) > kMostReal) return {};
  const MeanStep& step = input.step;
  const double work = input.on_cpu() ? step.phase[Phase::forward] + step.phase[Phase::backward] : step.gpu.value_or(0);
  if (work < step.time / 2) return {};
  std::optional<Finding> finding =
      time_finding(input, saving(input, work, is_too_wide ? needed : kSlackOfGroups * real));
  if (!finding) return {};
  // A compiled model may want one fixed shape.
  if (input.model && input.model->compiled.is_true()) finding->severity = Severity::info;
  finding->location = batches.location;
  const std::string share = fmt::format("By their {}, {} of the model's input is padding.", batches.source,
                                        format_share(tokens->padding_share));
  if (is_too_wide) {
    finding->evidence =
        fmt::format("Batches are padded to {} tokens, but the longest text in the {} that were looked at has {}. {}",
                    format_number(batches.width), format_number(batches.count), format_number(batches.longest), share);
  } else {
    finding->evidence = fmt::format("Short texts share a batch with long ones, in the {} that were looked at. {}",
                                    format_number(batches.count), share);
  }
  finding->advice = is_too_wide ? trimming_advice(input, batches) : grouping_advice(input);
  return {*finding};
}

}  // namespace torchpulse::rules
