#include "tune/result.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/secrets.h"
#include "tune/plain_code.h"

namespace torchpulse::tune {
namespace {

Json speed_json(const Measurement& run, double step_s) {
  return {{"step_ms", 1e3 * step_s}, {"samples_per_s", samples_per_s(run, step_s)}};
}

Json curve_json(const Losses& losses, size_t steps) {
  constexpr size_t kPoints = 200;
  const size_t width = (steps + kPoints - 1) / kPoints;
  Json points = Json::array();
  for (size_t from = 0; from < steps; from += width) {
    if (const auto loss = mean_loss(losses, from, std::min(from + width, steps))) points.push_back({from, *loss});
  }
  return points;
}

Json agreement_json(const std::vector<Agreement>& models) {
  Json json = Json::array();
  for (const Agreement& model : models) {
    json.push_back({{"model", model.model},
                    {"outputs", model.outputs},
                    {"gradients", model.gradients},
                    {"output_chance", model.output_chance},
                    {"gradient_chance", model.gradient_chance}});
  }
  return json;
}

Json guard_json(const Result& result) {
  if (result.baseline.facts.infers && !result.agreement.empty())
    return {{"tolerance", kOutputTolerance}, {"steps", 0}, {"same_batch", agreement_json(result.agreement)}};
  if (result.guard.steps == 0) return nullptr;
  const size_t steps = std::min(result.baseline.losses.size(), result.tuned.losses.size());
  return {{"tolerance", kLossTolerance},
          {"steps", result.guard.steps},
          {"deviation", result.guard.deviation},
          {"same_batch", agreement_json(result.agreement)},
          {"baseline_losses", curve_json(result.baseline.losses, steps)},
          {"tuned_losses", curve_json(result.tuned.losses, steps)}};
}

Json trial_json(const Result& result, const Trial& trial) {
  const auto& step_s = trial.step_s;
  return {{"settings", settings_json(trial.settings)},
          {"samples_per_s", samples_per_s(result.baseline, step_s)},
          {"verdict", kVerdictNames[static_cast<size_t>(trial.verdict)]},
          {"change", settings_json(merged(trial.candidate.change, trial.candidate.along))},
          {"reason", trial.candidate.reason},
          {"detail", trial.detail},
          {"runs", trial.runs.size()},
          {"step_ms", step_s ? Json(1e3 * *step_s) : Json()},
          {"speedup", step_s ? Json(result.baseline_step_s / *step_s) : Json()},
          {"peak_memory_bytes", trial.runs.empty() ? Json() : Json(trial.runs.back().peak_memory_bytes)},
          {"checked_steps", trial.checked_steps},
          {"same_batch", agreement_json(trial.agreement)},
          {"switched", trial.duel.has_value()},
          {"judged_at_s", trial.judged_at_s}};
}

Json size_json(const BatchSize& size) {
  return {{"batch_size", size.size},
          {"samples_per_s", size.samples_per_s},
          {"peak_memory_bytes", size.peak_memory_bytes},
          {"predicted_memory_bytes", size.predicted_memory_bytes},
          {"loss", size.loss},
          {"verdict", kVerdictNames[static_cast<size_t>(size.verdict)]},
          {"detail", size.detail}};
}

// A batch size is a trial like any other, but for its verdict on learning.
Json size_as_trial_json(const Result& result, const BatchSize& size) {
  const Settings change = {{"batch_size", size.size}};
  const auto own_rate = result.batch->sizes.front().samples_per_s;
  const bool has_rate = size.samples_per_s && own_rate;
  return {{"settings", settings_json(merged(result.recipe.settings, change))},
          {"samples_per_s", size.samples_per_s},
          {"verdict", kVerdictNames[static_cast<size_t>(size.verdict)]},
          {"change", settings_json(change)},
          {"reason", "the batch sweep"},
          {"detail", size.detail},
          {"speedup", has_rate ? Json(result.gain.factor * *size.samples_per_s / *own_rate) : Json()},
          {"peak_memory_bytes", size.peak_memory_bytes}};
}

Json batch_json(const Result& result) {
  if (!result.batch) return nullptr;
  Json sizes = Json::array();
  for (const BatchSize& size : result.batch->sizes) sizes.push_back(size_json(size));
  return {{"original", result.batch->original},
          {"recommended", result.batch->recommended},
          {"speedup", result.batch->gain.factor},
          {"speedup_at_own_batch", result.gain.factor},
          {"samples_compared", result.batch->samples_compared},
          {"sizes", sizes}};
}

}  // namespace

Gain Result::total_gain() const {
  if (!recipe.settings.contains("batch_size")) return gain;
  return recipe.settings.size() == 1 ? batch->gain : both(gain, batch->gain);
}

std::optional<int64_t> Result::pays_after_steps() const {
  if (extra_startup_s < 1 || tuned_step_s >= baseline_step_s) return std::nullopt;
  return static_cast<int64_t>(std::ceil(extra_startup_s / (baseline_step_s - tuned_step_s)));
}

std::string Result::summary() const {
  if (recipe.settings.empty()) {
    const auto any_is = [this](Verdict verdict) { return std::ranges::count(trials, verdict, &Trial::verdict) > 0; };
    if (any_is(Verdict::not_confirmed)) return "No gain was confirmed before the search had to stop.";
    if (stopped == Stop::none && any_is(Verdict::diverged))
      return "No setting made the script faster and also passed the checks of its results.";
    return stopped == Stop::none ? "No setting made the script faster by more than the noise."
                                 : "No faster setting was found before the search had to stop.";
  }
  const Gain total = total_gain();
  return fmt::format("{:.2f}x as fast (95% interval {:.2f} to {:.2f}) with {}.", total.factor, total.low(),
                     total.high(), settings_text(recipe.settings));
}

std::vector<std::string> Result::code() const { return plain_code(recipe, baseline.facts, tuned.statuses); }

std::optional<double> samples_per_s(const Measurement& run, std::optional<double> step_s) {
  return run.samples_per_step && step_s ? std::optional(*run.samples_per_step / *step_s) : std::nullopt;
}

Json result_json(const Result& result, const std::vector<std::string>& command, const fs::path& recipe_file) {
  Json trials = Json::array();
  for (const Trial& trial : result.trials) trials.push_back(trial_json(result, trial));
  for (size_t i = 1; result.batch && i < result.batch->sizes.size(); ++i) {
    trials.push_back(size_as_trial_json(result, result.batch->sizes[i]));
  }
  const Gain gain = result.total_gain();
  const auto pays = result.pays_after_steps();
  const Device& device = result.baseline.facts.device;
  const Json stopped = result.stopped == Stop::budget ? "budget" : "interrupted";
  return {{"schema", 1},
          {"speedup", gain.factor},
          {"speedup_interval", result.recipe.settings.empty() ? Json() : Json::array({gain.low(), gain.high()})},
          {"settings", settings_json(result.recipe.settings)},
          {"summary", result.summary()},
          {"command", without_secrets(command)},
          {"device", {{"type", device.type}, {"name", device.name}}},
          {"confirmed", result.confirmed},
          {"stopped", result.stopped == Stop::none ? Json() : stopped},
          {"elapsed_s", result.elapsed_s},
          {"budget_s", result.budget_s},
          {"baseline", speed_json(result.baseline, result.baseline_step_s)},
          {"tuned", speed_json(result.baseline, result.tuned_step_s)},
          {"startup", pays ? Json{{"extra_s", result.extra_startup_s}, {"pays_after_steps", *pays}} : Json()},
          {"guard", guard_json(result)},
          {"trials", trials},
          {"batch", batch_json(result)},
          {"notes", result.notes},
          {"code", result.code()},
          {"recipe", recipe_file.string()}};
}

}  // namespace torchpulse::tune
