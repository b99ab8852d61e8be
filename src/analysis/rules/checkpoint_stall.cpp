#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/own_work.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/stats.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr double kAcceptableSavingShare = 0.02;
constexpr double kMostBusyCopying = 0.1;
constexpr double kShareOfOneSave = 0.75;

std::string saving_advice(const RuleInput& input, int64_t every) {
  const auto interval = input.option(TrainingOption::save_interval);
  if (!interval) {
    return fmt::format("Save at most every {} steps, or write a CPU copy of the state from another thread",
                       format_count(every));
  }
  const std::string steps = std::to_string(every);
  if (const auto by_steps = input.option(TrainingOption::save_by_steps))
    return fmt::format("Set {} and {} or more in {}", by_steps->argument(), interval->argument(steps), interval->owner);
  return fmt::format("Use {} or more{}", interval->phrase(steps),
                     input.framework == Framework::lightning ? ", or the AsyncCheckpointIO plug-in" : "");
}

// A save's own copies to the host keep the GPU slightly busy for its sensors, and that work goes with the save.
// Where saves take most of the time, the median reading is one taken during a save.
double copying_seen_as_work(const RuleInput& input) {
  const double saving = input.step.phase[Phase::checkpoint];
  if (input.summary.gpu_source != "sensors" || saving < input.step.time / 2) return 0;
  std::vector<double> readings;
  for (const SensorSample& sample : input.steady_sensors()) {
    if (const auto busy = own_gpu_busy(sample)) readings.push_back(*busy);
  }
  const double level = median(std::move(readings)).value_or(0);
  return level <= kMostBusyCopying ? level * saving : 0;
}

// Up to one significant digit: 2,130 becomes 3,000.
int64_t round_interval(double steps) {
  const double unit = std::pow(10, std::floor(std::log10(std::max(steps, 1.0))));
  return std::llround(std::ceil(steps / unit) * unit);
}

// Their time is an estimate, and their number is not known.
Findings saves_by_hand(const RuleInput& input, const OwnWork& own) {
  if (own.time <= input.step.phase[Phase::checkpoint]) return {};
  const double lost = recoverable(input, own.time + input.step.phase[Phase::checkpoint]);
  auto finding = time_finding(input, lost);
  int64_t longest = 0;
  input.each_steady_step([&](const Step& step, int64_t) { longest = std::max(longest, step.phase_ns[Phase::other]); });
  const bool one_save =
      static_cast<double>(longest) > kShareOfOneSave * own.time * static_cast<double>(input.step.count);
  if (!finding || one_save) return {};
  const double useful = std::max(input.step.time - lost, 0.01 * input.step.time);
  finding->location = location_of(own.site);
  if (own.clue == Clue::call) {
    finding->evidence = fmt::format("Training stands still for saves about {}.", share_of_step(input, lost));
  } else {
    finding->evidence = fmt::format("The script's own code here takes about {}.{}", share_of_step(input, lost),
                                    guess_sentence("saves the model's state"));
  }
  finding->advice = fmt::format("Save {} times less often, or write a CPU copy of the state from another thread.",
                                format_count(round_interval(lost / (kAcceptableSavingShare * useful))));
  word_as_guess(own, *finding);
  return {*finding};
}

Findings hooked_saves(const RuleInput& input) {
  const double saving = input.step.phase[Phase::checkpoint];
  const double lost = std::min(saving, recoverable(input, saving) + copying_seen_as_work(input));
  auto finding = time_finding(input, lost);
  if (!finding) return {};
  double saves = 0;
  input.each_steady_step([&](const Step& step, int64_t) { saves += step.phase_ns[Phase::checkpoint] > 0; });
  // The advice is an interval, and it takes two saves to measure one.
  if (saves < 2) return {};
  const double interval = static_cast<double>(input.step.count) / saves;
  const double each = lost * interval;
  const double useful = std::max(input.step.time - lost, 0.01 * input.step.time);
  finding->location = location_of(input.slowest_site(Phase::checkpoint));
  finding->evidence = fmt::format("Training stands still for checkpoints {} of the time: {} for a save, every {}.",
                                  format_share(lost / input.step.time), format_duration(each),
                                  interval < 1.5 ? "step" : counted(interval, "step"));
  finding->advice = saving_advice(input, round_interval(each / (kAcceptableSavingShare * useful))) + ".";
  return {*finding};
}

}  // namespace

Findings checkpoint_stall(const RuleInput& input) {
  if (Findings findings = saves_by_hand(input, own_saves(input)); !findings.empty()) return findings;
  return hooked_saves(input);
}

}  // namespace torchpulse::rules
