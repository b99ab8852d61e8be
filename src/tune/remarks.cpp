#include "tune/remarks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "base/units.h"
#include "tune/confirmation.h"
#include "tune/new_shapes.h"

namespace torchpulse::tune {
namespace {

std::string budget_option(double seconds) { return fmt::format("--budget {:.0f}", 10 * std::ceil(seconds / 10)); }

std::optional<std::string> remark_on_pauses(Standings& standings, const Result& result) {
  const auto& pause = standings.trials.pause();
  if (!pause || result.recipe.settings.empty()) return std::nullopt;
  return fmt::format("The times include a pause of {:.1f} s in every {:.0f} steps, such as an evaluation or a rollout.",
                     pause->seconds, pause->period);
}

// What the trials have not seen of the script.
std::optional<std::string> remark_on_reach(const Result& result) {
  if (result.recipe.settings.empty()) return std::nullopt;
  const ScriptFacts& facts = result.baseline.facts;
  if (facts.steps_to_epoch_end && (!result.script_steps || result.tuned.facts.first_epoch_steps)) {
    const double epoch_s =
        (*facts.steps_to_epoch_end + static_cast<double>(result.baseline.steps)) * result.baseline_step_s;
    return fmt::format(
        "The gain is that of the first epoch's steps. An evaluation after it would lower the gain, and later epochs "
        "may differ. To see that, use {}.",
        budget_option(1.1 * epoch_s / kShareForAPause));
  }
  const int64_t compared = std::min(result.baseline.steps, result.tuned.steps);
  const bool saw_all =
      result.baseline.script_ended || (result.script_steps && is_nearly_all(compared, *result.script_steps));
  if (facts.infers || saw_all) return std::nullopt;
  return fmt::format("The gain is that of the first {} steps, and will differ if later ones do other work.{}",
                     format_count(compared),
                     result.script_steps ? "" : " An evaluation or a checkpoint that comes only later would lower it.");
}

std::optional<std::string> remark_on_first_epoch(const Result& result) {
  const EarlyCost& cost = result.baseline.first_epoch;
  if (cost.count == 0 || result.script_steps) return std::nullopt;
  return fmt::format("A step of the first epoch takes {} {} than a later one. The times are those of the later ones.",
                     format_duration(kSecond * std::abs(cost.each_s())), cost.seconds > 0 ? "longer" : "less");
}

std::optional<std::string> remark_on_shapes(Standings& standings, const Result& result) {
  const EarlyCost& cost = result.baseline.new_shapes;
  if (cost.count > 0 && standings.trials.early_costs().shapes_run_out() && !result.script_steps) {
    return fmt::format(
        "Each new shape of input costs the script {} once, and it had {} shapes. The times are those of a long run, in "
        "which every shape has come before.",
        format_duration(kSecond * cost.each_s()), result.baseline.facts.shapes);
  }
  if (result.recipe.settings.empty()) return std::nullopt;
  if (cost.count == 0 && !cost_of_all_shapes_s(result.baseline) &&
      setting<bool>(result.recipe.settings, "cudnn_benchmark") != false)
    return std::nullopt;
  return "The times include a cost that each new shape of input has only once. So the gain will differ in a longer "
         "run, whose shapes come again.";
}

// Whether more runs could change the recipe, or move its gain by much.
bool is_unsure(Standings& standings, const Result& result, const std::map<std::string, double>& untried) {
  constexpr double kCloseEnough = 1.15;
  const auto is_undecided = [&](const Trial& trial) {
    return trial.verdict == Verdict::not_confirmed && !untried.contains(settings_text(trial.candidate.change));
  };
  if (std::any_of(standings.trials.all.begin(), standings.trials.all.end(), is_undecided)) return true;
  if (result.recipe.settings.empty()) return false;
  return !result.confirmed || (result.gain.factor > kCloseEnough * result.gain.low() &&
                               confirming_pairs(standings, standings.best()) < kMostConfirmingPairs);
}

std::optional<std::string> remark_on_budget(const Lab& lab, Standings& standings, const Result& result,
                                            const std::map<std::string, double>& untried) {
  const bool unsure = is_unsure(standings, result, untried);
  if (lab.stopped() != Stop::budget || (untried.empty() && !unsure)) return std::nullopt;
  const double pair_s = standings.trials.cost_s(standings.baseline()) + standings.trials.cost_s(standings.proven());
  double needed_s = lab.budget_s() + (kLeastConfirmingPairs + (unsure ? 1 : 0)) * pair_s;
  std::vector<std::string> names, tasks;
  for (const auto& [name, seconds] : untried) {
    names.push_back(name);
    needed_s += seconds;
  }
  if (unsure) tasks.emplace_back(result.recipe.settings.empty() ? "be sure" : "be sure how large the gain is");
  if (!names.empty()) tasks.push_back(fmt::format("judge {}", fmt::join(names, "; ")));
  return fmt::format("The budget was too small to {}; {} should do.", fmt::join(tasks, ", or to "),
                     budget_option(needed_s));
}

}  // namespace

std::vector<std::string> remarks(const Lab& lab, Standings& standings, const Result& result,
                                 const std::map<std::string, double>& untried) {
  std::vector<std::string> notes;
  const Measurement& last = standings.proven().runs.back();
  const double waiting = last.summary.phases[Phase::data];
  if (last.facts.loader && !last.facts.loader->hazard.empty() && waiting >= 0.05) {
    notes.push_back(fmt::format("{} of the time goes to waiting for data, but the workers were left as they are: {}.",
                                format_share(waiting), last.facts.loader->hazard));
  }
  if (result.baseline.facts.training_ahead) {
    notes.emplace_back("The loop that was timed has no backward pass. If training comes much later, raise --budget.");
  }
  if (result.baseline.facts.generates) notes.emplace_back("A step here is one call of generate().");
  if (!result.baseline.facts.infers && !mean_loss(result.baseline.losses, 0, result.baseline.losses.size())) {
    notes.emplace_back("The script showed no finite loss to check, so lower precision and compiling were not tried.");
  }
  notes.insert(notes.end(), last.warnings.begin(), last.warnings.end());
  for (const auto& note :
       {remark_on_shapes(standings, result), remark_on_first_epoch(result), remark_on_pauses(standings, result),
        remark_on_reach(result), remark_on_budget(lab, standings, result, untried)}) {
    if (note) notes.push_back(*note);
  }
  return notes;
}

}  // namespace torchpulse::tune
