#include "analysis/rules/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// Of the line that calls a model most often in every step, which leaves out an evaluation.
double calls_per_backward_pass(const RuleInput& input) {
  int64_t forward = 0, backward = 0;
  for (const Site& site : input.rank.sites) {
    if (site.call == "backward") backward += site.calls;
    if (site.call == "forward" && site.phase == Phase::forward && site.steps + 1 >= input.rank.step_count())
      forward = std::max(forward, site.calls);
  }
  return backward > 0 ? static_cast<double>(forward) / static_cast<double>(backward) : 0;
}

}  // namespace

std::string share_of_step(const RuleInput& input, double time) {
  return fmt::format("{} of the time ({} of a {} step)", format_share(time / input.step.time), format_duration(time),
                     format_duration(input.step.time));
}

std::string counted(double count, std::string_view noun) {
  const int64_t whole = std::llround(count);
  return fmt::format("{} {}{}", format_count(whole), noun, whole == 1 ? "" : "s");
}

std::string how_often(double calls_per_step) {
  if (calls_per_step < 0.67) return "every " + counted(1 / calls_per_step, "step");
  return (calls_per_step < 1.5 ? "once" : counted(calls_per_step, "time")) + " a step";
}

std::string place_of(const Location& location) { return fmt::format("{}:{}", printable(location.file), location.line); }

std::string batch_size_option(const RuleInput& input) {
  if (input.framework == Framework::trainer) return std::string(input.option(TrainingOption::batch_size)->name);
  return input.loader ? "the DataLoader's batch_size" : "the batch size";
}

std::string use_less_memory(const RuleInput& input, const std::string& how_far) {
  constexpr double kManyCalls = 4;
  if (input.memory.is_mostly_other()) {
    return "Most of the memory is in other tensors than the model's and its activations. If a dataset or earlier "
           "results "
           "lie on the GPU, keep them on the host and move each batch. If those tensors are one batch, make it "
           "smaller.";
  }
  const auto lower = fmt::format("Lower {}{}", batch_size_option(input), how_far);
  if (const double calls = calls_per_backward_pass(input); calls >= kManyCalls) {
    return fmt::format(
        "The activations of about {} calls of a model wait for one backward pass. If those are parts of a batch, "
        "call backward() after each. Otherwise: {}, or recompute activations with torch.utils.checkpoint.",
        format_count(std::llround(calls)), lower);
  }
  const bool records_gradients = input.memory.note && input.memory.note->batch_size && input.rank.step_count() < 2;
  if (input.rank.source == StepSource::forward && !records_gradients)
    return lower + ", and run the model under torch.inference_mode().";
  const auto accumulation = input.option(TrainingOption::accumulation);
  if (!accumulation) {
    return lower +
           " and accumulate gradients over several batches, or recompute activations with torch.utils.checkpoint.";
  }
  const auto recomputing = input.option(TrainingOption::gradient_checkpointing);
  return fmt::format("{} and raise {} to match{}.", lower, accumulation->mention(),
                     recomputing ? ", or set " + recomputing->argument() : "");
}

}  // namespace torchpulse::rules
