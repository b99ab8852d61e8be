#include <fmt/format.h>

#include <cmath>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "base/units.h"

namespace torchpulse::rules {

Findings padding_waste(const RuleInput& input) {
  constexpr double kMultiple = 64, kFewestBatches = 3, kMostNeeded = 0.6;
  double batches = 0, cells = 0, tokens = 0, needed = 0, width = 0, longest = 0;
  std::optional<Location> location;
  for (const PaddingNote& note : notes_of<PaddingNote>(input.rank)) {
    if (!note.rows || !note.width || !note.longest || !note.tokens) continue;
    const auto rows = static_cast<double>(*note.rows), its_width = static_cast<double>(*note.width);
    const auto its_longest = static_cast<double>(*note.longest);
    batches += 1;
    cells += rows * its_width;
    tokens += static_cast<double>(*note.tokens);
    needed += rows * std::min(std::ceil(its_longest / kMultiple) * kMultiple, its_width);
    width = std::max(width, its_width);
    longest = std::max(longest, its_longest);
    location = note.location;
  }
  if (batches < kFewestBatches || cells <= 0 || needed > kMostNeeded * cells) return {};
  const MeanStep& step = input.step;
  // Shorter batches take as many launches, so only a GPU's own work shrinks.
  const double work = input.on_cpu() ? step.phase[Phase::forward] + step.phase[Phase::backward] : step.gpu.value_or(0);
  if (work < step.time / 2) return {};
  std::optional<Finding> finding = time_finding(input, work * (1 - needed / cells));
  if (!finding) return {};
  finding->expected_speedup.reset();
  // A compiled model may want one fixed shape.
  if (input.model && input.model->compiled.is_true()) finding->severity = Severity::info;
  finding->location = location;
  finding->evidence = fmt::format(
      "Batches are padded to {} tokens, but the longest text in the {} that were looked at has {}. By their "
      "attention_mask, {} of the model's input is padding.",
      format_number(width), format_number(batches), format_number(longest), format_share(1 - tokens / cells));
  finding->advice =
      "Unless the model drops padding by itself, pad each batch only to its own longest text: tokenize without "
      "padding=\"max_length\", and use a collator such as DataCollatorWithPadding with pad_to_multiple_of=64.";
  return {*finding};
}

}  // namespace torchpulse::rules
