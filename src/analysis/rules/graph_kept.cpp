#include <fmt/format.h>

#include <map>

#include "analysis/rules/memory_causes.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

bool keeps_graphs(const RuleInput& input, const UnusedGraphNote& streak) {
  constexpr int64_t kLeastGrowth = 16 * kMiB, kShareOfPeak = 20;
  const auto peak = input.on_gpu() ? input.summary.peak_allocated_bytes : input.summary.peak_process_bytes;
  return streak.grown_bytes >= std::max(kLeastGrowth, peak.value_or(0) / kShareOfPeak);
}

// The last note of each.
std::vector<UnusedGraphNote> streaks_of(const Rank& rank) {
  std::map<NoteCount, UnusedGraphNote> latest;
  for (const UnusedGraphNote& note : notes_of<UnusedGraphNote>(rank)) latest.insert_or_assign(note.id, note);
  std::vector<UnusedGraphNote> streaks;
  for (const auto& [id, note] : latest) streaks.push_back(note);
  return streaks;
}

// In training mode, a backward pass may yet come for all the calls, as it does for a sequence that is unrolled.
bool will_stay_unused(const RuleInput& input, const UnusedGraphNote& streak) {
  if (streak.used.is_true() || streak.used.is_false()) return streak.used.is_false();
  return streak.training_mode.is_false() || input.info.status == Status::finished;
}

std::optional<MemoryAccountNote> failure_in_streak(const RuleInput& input) {
  const auto& note = input.memory.note;
  if (!note || !note->failed_in || !note->open_calls || note->failed_in == "backward") return std::nullopt;
  // A script may train in eval mode, or sum the losses of many calls. Then this would have happened in its first step.
  return input.trains() && input.rank.step_count() > 1 && (note->training_mode.is_false() || note->open_calls >= 4)
             ? note
             : std::nullopt;
}

}  // namespace

bool kept_graphs_filled_memory(const RuleInput& input) {
  const auto streaks = streaks_of(input.rank);
  const bool is_open = !streaks.empty() && !streaks.back().used.is_true() && !streaks.back().used.is_false();
  const auto look = last_note<ModelLookNote>(input.rank);
  const bool has_trained_in_eval_mode = look && look->eval_passes > 0;
  return (failure_in_streak(input) && !has_trained_in_eval_mode) ||
         (is_open && will_stay_unused(input, streaks.back()) && keeps_graphs(input, streaks.back()));
}

std::string no_grad_advice(const RuleInput& input) {
  return fmt::format("Run these calls under `with torch.{}():`; model.eval() alone does not stop the recording.",
                     input.trains() ? "no_grad" : "inference_mode");
}

Findings graph_kept(const RuleInput& input) {
  constexpr int64_t kManyCalls = 16;
  std::optional<UnusedGraphNote> worst;
  for (const UnusedGraphNote& streak : streaks_of(input.rank)) {
    if (will_stay_unused(input, streak) && (!worst || streak.grown_bytes > worst->grown_bytes)) worst = streak;
  }
  const bool has_filled_memory = input.memory.note && input.memory.note->failed_in && kept_graphs_filled_memory(input);
  const bool is_kept = worst && keeps_graphs(input, *worst);
  if (!has_filled_memory && !is_kept && !(worst && worst->calls >= kManyCalls)) return {};

  const NoteCount calls = has_filled_memory && input.memory.note->open_calls ? input.memory.note->open_calls
                          : worst                                            ? worst->calls
                                                                             : 1;
  Finding finding{.severity = is_kept || has_filled_memory ? Severity::warning : Severity::info,
                  .location = worst ? worst->location : location_of(last_note<ExceptionNote>(input.rank)),
                  .advice = no_grad_advice(input),
                  .weight = is_kept || has_filled_memory ? 0.92 : 0.05};
  finding.evidence = fmt::format("The model recorded gradients in {} in a row, and no backward pass used them.",
                                 counted(static_cast<double>(calls.value_or(1)), "call"));
  finding.evidence +=
      is_kept ? fmt::format(" Something keeps their graphs alive, such as a sum of losses: memory grew by at least {}.",
                            format_bytes(worst->grown_bytes))
              : " Each such call holds all of its activations.";
  return {finding};
}

}  // namespace torchpulse::rules
