#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "analysis/rules/lost_time.h"
#include "analysis/rules/memory_causes.h"
#include "analysis/rules/own_work.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/slow_code.h"
#include "analysis/rules/span_notes.h"
#include "analysis/rules/wording.h"
#include "analysis/rules/worker_costs.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// Handing a batch over from a worker takes up to a millisecond, so workers cannot help with a cheaper one.
constexpr double kCheapBatch = 2 * kMillisecond;
constexpr double kSurelySlowBatch = 10 * kMillisecond;
// On a CPU the workers take their cores from the model.
constexpr double kWarningShareOnCpu = 0.3;
constexpr double kMostWorkers = 16, kMostWaitingWorkers = 64, kEvaluationWorkers = 8;

// A small mean wait counts only if most steps have it, since other programs can stretch a few steps a great deal.
bool batches_are_slow(const RuleInput& input, Phase phase, double wait) {
  if (wait < kCheapBatch) return false;
  if (wait >= kSurelySlowBatch || input.workers() > 0) return true;
  int64_t slow = 0;
  input.each_steady_step(
      [&](const Step& step, int64_t) { slow += static_cast<double>(step.phase_ns[phase]) >= kCheapBatch; });
  return 2 * slow >= input.step.count;
}

struct WorkerPlan {
  double now = 0, wanted = 0;
  double work = 0;                  // to make one step's data, on one core
  std::optional<double> computing;  // the part of `work` that needs a core, if most of it does not
};

// Time in which a maker of batches was ready and had no core counts as computing: more of them would not shorten it.
std::optional<double> computing_if_mostly_waiting(const RuleInput& input, const WorkerPlan& plan, double wait) {
  const auto use = cpu_use(input);
  if (!use || input.step.time * static_cast<double>(input.step.count) < kSecond) return std::nullopt;
  const double own = use->training_thread + use->training_queued.value_or(0);
  // Workers are also idle if the training thread is slow to unpack their batches.
  if (plan.now > 0 && (!use->workers || (1 - own) * input.step.time < wait / 2)) return std::nullopt;
  const double cores = plan.now > 0 ? use->workers.value_or(0) + use->workers_queued.value_or(0) : own;
  // Where the system does not count the waits for a core, workers that fill the machine may be doing just that.
  const bool is_crowded =
      plan.now > 0 && !use->workers_queued && 2 * cores > static_cast<double>(use->cores.value_or(0));
  const double computing = cores * input.step.time;
  return computing < plan.work / 2 && !is_crowded ? std::optional(computing) : std::nullopt;
}

WorkerPlan plan_workers(const RuleInput& input, double lost, double wait) {
  // Without a loader the batches are made on the training thread.
  WorkerPlan plan{.now = static_cast<double>(input.workers().value_or(0))};
  plan.work = plan.now > 0 ? plan.now * input.step.time : wait;
  const double needed = std::ceil(1.25 * plan.work / std::max(input.step.time - lost, 1.0));
  const auto cores = static_cast<double>(input.info.cpu_cores.value_or(8));
  plan.wanted = std::min({std::max(needed, 2.0), std::max(cores, 2.0), kMostWorkers});
  plan.computing = computing_if_mostly_waiting(input, plan, wait);
  if (!plan.computing) return plan;
  // A disk or a server has its limit too, so the advice goes only so far beyond what has been seen to work.
  const double trusted = std::clamp(4 * plan.now, kMostWorkers / 2, kMostWaitingWorkers);
  const double fitting = std::floor(cores * plan.work / std::max(*plan.computing, 1.0));
  plan.wanted = std::max(plan.wanted, std::min({needed, fitting, trusted}));
  return plan;
}

std::string cheaper_samples(const RuleInput& input) {
  return fmt::format("make each sample cheaper. Decode, resize or tokenize once ahead of training{}.",
                     input.on_gpu() ? ", and augment whole batches on the GPU" : "");
}

// ", with persistent_workers=True and pin_memory=True", or as much of that as is wanted.
std::string further_options(const RuleInput& input, bool persistence, bool pinning) {
  std::vector<std::string> options;
  if (persistence) options.push_back(input.option(TrainingOption::persistent_workers)->argument("True"));
  if (pinning) options.push_back(input.option(TrainingOption::pin_memory)->argument("True"));
  return options.empty() ? "" : fmt::format(", with {}", fmt::join(options, " and "));
}

struct WorkerWords {
  std::string lead;     // "Set", or what else comes before the option
  std::string options;  // from further_options()
  std::string instead;  // the remedy if workers do not pay, to follow "so"
};

std::string worker_advice(const RuleInput& input, const WorkerCosts& costs, const WorkerAnswer& answer,
                          bool has_workers, const WorkerWords& words) {
  const KeywordOption option = input.option(TrainingOption::num_workers).value_or(KeywordOption());
  const std::string count = format_number(answer.workers);
  const std::string preconditions = has_workers ? "" : costs.preconditions();
  if (!answer.pays) {
    return fmt::format(
        "{} may not pay in a run this short: they would save about {}, and can take {} to start and "
        "stop{}. So {} In "
        "a run {} as long, {}raise {} to {}{}.{}",
        has_workers ? "More workers" : "Workers", format_duration(answer.saved), format_duration(answer.cost),
        answer.needs_one_loader ? " in each pass" : "", words.instead, counted(std::ceil(answer.longer), "time"),
        answer.needs_one_loader ? "make the DataLoader once, not for each pass, and " : "", option.name, count,
        words.options, preconditions);
  }
  if (answer.needs_one_loader) {
    return fmt::format(
        "The script makes this DataLoader anew for each pass, and workers would take up to {} each time to start and "
        "stop. Make it once, before the loop, and only then raise {} to {}{}.{} If you cannot, {}",
        format_duration(costs.cycle(answer.workers)), option.name, count, words.options, preconditions, words.instead);
  }
  std::string advice = copied_by_workers(input)
                           ? "First stop the workers from copying the dataset (see memory-growth), since each further "
                             "one would take as much memory again. "
                           : "";
  advice += fmt::format("{} {}{}.{}", words.lead, option.phrase(count), words.options, preconditions);
  if (costs.kind.stops_slowly) {
    advice +=
        fmt::format(" Starting and stopping them takes up to {}, {}.", format_duration(costs.cycle(answer.workers)),
                    answer.kept ? "once if they persist" : "in each pass");
  }
  return advice;
}

double training_passes(const RuleInput& input) {
  const auto& steps = input.rank.steps;
  const auto begun = std::count_if(steps.begin(), steps.end(), [](const Step& step) { return step.restart_ns > 0; });
  return static_cast<double>(begun * input.rank.step_count()) / static_cast<double>(std::max<size_t>(steps.size(), 1));
}

void advise_training_workers(const RuleInput& input, const WorkerPlan& plan, double lost, Finding& finding) {
  if (plan.computing) {
    finding.evidence += fmt::format(
        " Making a batch needs a core for only {} of the time; the rest is probably a wait for a disk or the network.",
        format_share(*plan.computing / plan.work));
  }
  if (plan.wanted <= plan.now) {
    finding.advice = fmt::format("The {} cannot keep up, and more would not help: {}", counted(plan.now, "worker"),
                                 cheaper_samples(input));
    return;
  }
  const WorkerCosts costs(input, input.loader);
  const auto saved = [&](double workers) { return std::min(lost, input.step.time - plan.work / workers); };
  const WorkerAnswer answer = weigh_workers(input, costs, {plan.now, plan.wanted, training_passes(input), saved});
  const bool persists = input.loader && input.loader->persistent_workers.is_true();
  // Trainer pins by default.
  const bool pins = (input.loader && input.loader->pin_memory.is_true()) || input.framework == Framework::trainer;
  const std::string options =
      further_options(input, answer.kept && !persists, input.backend.supports(Feature::pinned_memory) && !pins);
  finding.expected_speedup = answer.speedup;
  finding.advice = worker_advice(input, costs, answer, plan.now > 0, {"Set", options, cheaper_samples(input)});
  if (plan.computing && answer.pays && answer.workers > static_cast<double>(input.info.cpu_cores.value_or(8)))
    finding.advice += " Workers that wait can outnumber the cores, as long as the source keeps up.";
}

// Without a loader it is not known how many workers would be wanted.
std::string by_hand_advice(const RuleInput& input, double lost) {
  const WorkerCosts costs(input, std::nullopt);
  const WorkerAnswer answer = weigh_workers(input, costs, {.most = 2, .saved = [=](double) { return lost / 2; }});
  if (!answer.pays) {
    return fmt::format(
        "A DataLoader's workers would take up to {} to start and stop, which pays only in a run {} as long. Until "
        "then, "
        "{}",
        format_duration(answer.cost), counted(std::ceil(answer.longer), "time"), cheaper_samples(input));
  }
  return fmt::format(
      "Make batches ahead of time: move this code into a Dataset, and read it through a DataLoader with num_workers "
      "above 0{}.{}",
      costs.kind.imports_script ? " and persistent_workers=True" : "", costs.preconditions());
}

std::string loader_sentence(const RuleInput& input) {
  if (!input.workers()) return "";
  const auto workers = static_cast<double>(*input.workers());
  return workers > 0 ? fmt::format(" The DataLoader has {}.", counted(workers, "worker"))
                     : " The DataLoader has no workers, so it makes each batch on the training thread.";
}

std::string waiting_sentences(const RuleInput& input, double lost, const OwnWork* by_hand) {
  const std::string share = share_of_step(input, lost);
  const char* waiter = input.on_gpu() ? "The GPU" : "The model";
  if (!by_hand) return fmt::format("{} waits for data {}.{}", waiter, share, loader_sentence(input));
  if (by_hand->clue == Clue::call)
    return fmt::format("{} waits for data {}. The script makes each batch on the training thread.", waiter, share);
  return fmt::format("{} waits {} while the script's own code runs here.{}", waiter, share,
                     guess_sentence("makes batches"));
}

Findings waits_in_training(const RuleInput& input, const OwnWork& own) {
  const double in_loader = input.step.phase[Phase::data] - worker_restarts(input).time;
  const bool by_hand = own.time > in_loader;
  const double wait = in_loader + own.time;
  const bool slow = batches_are_slow(input, by_hand ? Phase::other : Phase::data, wait);
  if (!slow && wait < input.step.time / 2) return {};

  double lost = recoverable(input, wait);
  const WorkerPlan plan = plan_workers(input, lost, wait);
  const bool in_memory = input.loader && input.loader->dataset == "TensorDataset";
  const bool wants_workers = slow && !by_hand && !in_memory;
  auto finding = time_finding(input, lost);
  if (!finding) return {};
  if (!slow || (input.on_cpu() && finding->weight < kWarningShareOnCpu)) finding->severity = Severity::info;

  finding->location = location_of(by_hand ? own.site : input.slowest_site(Phase::data));
  if (!finding->location) finding->location = location_of(input.loader);
  finding->evidence = waiting_sentences(input, lost, by_hand ? &own : nullptr);
  if (wants_workers) {
    advise_training_workers(input, plan, lost, *finding);
  } else if (by_hand) {
    finding->advice = by_hand_advice(input, lost);
    word_as_guess(own, *finding);
  } else {
    finding->advice =
        "The cost is in fetching samples one at a time, which workers would not cure. If the data fits in "
        "memory, keep it in one tensor and index whole batches: data[indices].";
  }
  if (!by_hand) name_dataset_line(input, *finding);
  return {*finding};
}

// A line does not say which loader it reads, so this is only for runs in which no evaluation's loader has workers.
std::optional<Finding> waits_in_evaluation(const RuleInput& input) {
  std::optional<LoaderNote> slow;
  for (const LoaderNote& loader : notes_of<LoaderNote>(input.rank)) {
    if (loader.training.is_true()) continue;
    if (loader.num_workers != 0) return std::nullopt;
    if (loader.dataset != "TensorDataset" && !(slow && slow->made_anew.is_true())) slow = loader;
  }
  const Site* site =
      input.costliest_site(Phase::evaluation, [](const Site& one) { return one.call == "next" ? one.time_ns : 0; });
  if (!slow || !site || site->call != "next" || site->steps < 2 || site->calls < 1) return std::nullopt;
  const auto total = static_cast<double>(site->time_ns);
  const double each = total / static_cast<double>(site->calls);
  const double lost = recoverable(input, std::min(input.per_step(total), input.step.phase[Phase::evaluation]));
  auto finding = time_finding(input, lost);
  if (!finding || each < kCheapBatch) return std::nullopt;
  if (each < kSurelySlowBatch || (input.on_cpu() && finding->weight < kWarningShareOnCpu))
    finding->severity = Severity::info;
  finding->location = location_of(site);
  finding->evidence = fmt::format("Evaluation waits for data {} of the run, {} a batch. Its DataLoader has no workers.",
                                  format_share(lost / input.step.time), format_duration(each));
  const WorkerCosts costs(input, slow);
  const double most = std::clamp(static_cast<double>(input.info.cpu_cores.value_or(8)), 2.0, kEvaluationWorkers);
  const auto saved = [lost](double workers) { return lost * (1 - 1 / workers); };
  const WorkerAnswer answer = weigh_workers(input, costs, {0, most, static_cast<double>(site->steps), saved});
  const std::string options = further_options(input, answer.kept && costs.kind.imports_script, false);
  finding->expected_speedup = answer.speedup;
  finding->advice = worker_advice(input, costs, answer, false,
                                  {"For evaluation, set", options, "evaluate less often, or on fewer samples."});
  if (answer.pays && !answer.needs_one_loader) finding->advice += " Or evaluate less often.";
  return finding;
}

}  // namespace

Findings input_bound(const RuleInput& input) {
  Findings findings = waits_in_training(input, own_batches(input));
  if (const auto finding = waits_in_evaluation(input)) findings.push_back(*finding);
  return findings;
}

}  // namespace torchpulse::rules
