#include <fmt/format.h>

#include "base/json.h"
#include "base/secrets.h"
#include "base/units.h"
#include "tune/fit.h"
#include "tune/plain_code.h"

namespace torchpulse::tune {
namespace {

std::vector<std::string> why_nothing_fits(const FitResult& result, const std::string& limit) {
  std::vector<std::string> sentences = {fmt::format("No recipe makes it fit {}.", limit)};
  if (result.stopped != Stop::none) {
    sentences = {fmt::format("No recipe that fits {} was found before the search had to stop.", limit)};
    if (result.stopped == Stop::budget) sentences.emplace_back("Raise --budget.");
  }
  if (result.needed_bytes) {
    sentences.push_back(fmt::format(result.needed_is_guess
                                        ? fmt::runtime("Judged by how far it came, the leanest trial needs roughly {}.")
                                        : fmt::runtime("The leanest trial needs {}."),
                                    format_bytes(result.needed_bytes)));
  }
  sentences.emplace_back("`torchpulse run` shows what fills the memory, and what else would help.");
  return sentences;
}

std::string on_learning(const FitResult& result) {
  if (result.guard.steps == 0) return "Its losses could not be compared with the script's own. Watch its first epoch.";
  return fmt::format(
      "It still learns: over {} steps from the same seed{}, the mean loss was within {:.1f}% of the "
      "script's own.",
      format_count(result.guard.steps),
      result.guard_parts > 1 ? fmt::format(", with gradients from 1/{} of each batch so that the script "
                                           "itself could run",
                                           result.guard_parts)
                             : "",
      100 * result.guard.deviation);
}

}  // namespace

std::vector<std::string> FitResult::sentences() const {
  const std::string limit = limit_bytes ? "in " + format_bytes(limit_bytes) : "its memory";
  if (!chosen) return why_nothing_fits(*this, limit);
  const std::string taken = format_bytes(trials[*chosen].memory_bytes);
  if (*chosen == 0) {
    return {fmt::format("Its first steps fit {} as they are: they take {}.", limit, taken),
            "If memory runs out later, `torchpulse run` shows why. Without --fit, `tune` looks for speed."};
  }
  return {fmt::format("It fits {} with {}: it takes {}, at the same batch size.", limit, settings_text(recipe.settings),
                      taken),
          on_learning(*this), "Only its first steps were tried. An evaluation may need more."};
}

std::vector<std::string> FitResult::code() const { return plain_code(recipe, facts, statuses); }

Json fit_json(const FitResult& result, const std::vector<std::string>& command, const fs::path& recipe_file) {
  Json trials = Json::array();
  for (const FitTrial& trial : result.trials) {
    trials.push_back({{"settings", settings_json(trial.settings)},
                      {"verdict", kVerdictNames[static_cast<size_t>(trial.verdict)]},
                      {"detail", trial.detail},
                      {"step_ms", trial.step_s ? Json(1e3 * *trial.step_s) : Json()},
                      {"peak_memory_bytes", trial.memory_bytes}});
  }
  const Json guard = {{"tolerance", kLossTolerance},
                      {"steps", result.guard.steps},
                      {"deviation", result.guard.deviation},
                      {"batch_parts", result.guard_parts}};
  const Json stopped = result.stopped == Stop::budget ? "budget" : "interrupted";
  return {{"schema", 1},
          {"settings", settings_json(result.recipe.settings)},
          {"summary", result.sentences().front()},
          {"fit",
           {{"fits", result.chosen.has_value()},
            {"limit_bytes", result.limit_bytes},
            {"peak_bytes", result.chosen ? result.trials[*result.chosen].memory_bytes : std::nullopt},
            {"needed_bytes", result.needed_bytes}}},
          {"command", without_secrets(command)},
          {"device", {{"type", result.facts.device.type}, {"name", result.facts.device.name}}},
          {"stopped", result.stopped == Stop::none ? Json() : stopped},
          {"elapsed_s", result.elapsed_s},
          {"budget_s", result.budget_s},
          {"guard", result.guard.steps > 0 ? guard : Json()},
          {"trials", trials},
          {"code", result.code()},
          {"recipe", result.chosen ? Json(recipe_file.string()) : Json()}};
}

}  // namespace torchpulse::tune
