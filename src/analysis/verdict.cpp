#include "analysis/verdict.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/learning.h"
#include "analysis/loss_trend.h"
#include "analysis/rules/kernel_mix.h"
#include "analysis/silence.h"
#include "base/units.h"

namespace torchpulse {
namespace {

constexpr int64_t kStepsToJudge = 10;
constexpr double kMillisecondsToJudge = 100;
constexpr double kMostUnexplained = 0.2, kFewestProducts = 0.25;

std::vector<Finding> findings_of_main_segment(const Report& report) {
  std::vector<Finding> findings = report.findings;
  if (report.segments.empty()) return findings;
  const int64_t main = report.segments[report.main_segment].segment.number;
  std::erase_if(findings, [main](const Finding& finding) { return finding.segment.value_or(main) != main; });
  return findings;
}

std::string without_steps(const Run& run) {
  if (run.info.status == Status::running) return "No training step yet.";
  if (run.ranks.empty()) return "No training steps were found: nothing imported torch.";
  if (run.info.status != Status::finished) return "No training steps were found: the script ended before its first.";
  return "No training steps were found. If it does train, call torchpulse.step() once in each iteration.";
}

// Empty if the run is long enough.
std::string too_short(const Run& run, const Summary& summary) {
  const auto steady = static_cast<double>(run.main().step_count()) - static_cast<double>(summary.warmup_steps);
  if (run.main().step_count() < kStepsToJudge) return "Too few steps to judge.";
  return steady * summary.mean_ms.value_or(0) < kMillisecondsToJudge ? "Too short a run to judge." : "";
}

// As a pipeline of transformers does with a list, unless it is told otherwise.
bool takes_texts_singly(const Requests& requests, const Summary& summary) {
  constexpr double kManyCalls = 8;
  const RequestKind& kind = requests.kinds.front();
  return requests.by_library && !requests.generate && kind.models.size() == 1 && kind.figures.input_tokens > 0 &&
         kind.figures.rounds >= kManyCalls && summary.batch_size == 1;
}

// What keeps a run without a warning from being healthy, to follow "No problem found, but". Empty if nothing does.
std::string reservation(const Run& run, const Report& report, bool trains) {
  const std::vector<AccountEntry>& entries = report.account.entries;
  const double unexplained = report.account.share(AccountEntry::Kind::unexplained);
  if (unexplained > kMostUnexplained) {
    const auto is_unexplained = [](const AccountEntry& entry) { return entry.kind == AccountEntry::Kind::unexplained; };
    const AccountEntry& largest = *std::find_if(entries.begin(), entries.end(), is_unexplained);
    return fmt::format("{} of a step is unexplained ({})", format_share(unexplained), largest.name);
  }
  if (const auto setback = trains ? setback_of(run.main()) : std::nullopt)
    return fmt::format("the loss has risen from {} to {}", format_number(setback->best), format_number(setback->last));
  if (report.findings.size() == 1) return fmt::format("see the note on {}", report.findings.front().id);
  if (!report.findings.empty()) return fmt::format("see the {} notes", report.findings.size());
  if (const auto products = rules::share_in_products(run.main()); products && *products < kFewestProducts)
    return fmt::format("only {} of the GPU's time goes to matrix products and convolutions", format_share(products));
  if (report.infers() && takes_texts_singly(*report.requests, report.summary))
    return "the model gets a request's texts one at a time, and a batch_size above 1 is usually faster";
  if (trains && learning_of(run.main()) != Learning::learns) return "the model was not seen to learn";
  return "";
}

std::string healthy_words(const Run& run, const Account& account, bool trains) {
  const std::string share = format_share(account.share(AccountEntry::Kind::necessary));
  const char* healthy = run.info.status == Status::running ? "Healthy so far" : "Healthy";
  const char* learns = !trains                       ? ""
                       : loss_has_fallen(run.main()) ? ", and the model learns"
                                                     : ", and the weights change";
  if (run.main().device.type == "cpu")
    return fmt::format("{}: {} of a step is necessary work{}.", healthy, share, learns);
  return fmt::format("{}: the GPU is busy {} of the time{}.", healthy, share, learns);
}

// Empty if the run is healthy.
std::string other_verdict(const Run& run, const Report& report, bool trains) {
  const auto problems = std::count_if(report.findings.begin(), report.findings.end(),
                                      [](const Finding& finding) { return finding.severity != Severity::info; });
  if (problems == 1) return fmt::format("1 problem found: {}.", report.findings.front().id);
  if (problems > 1) return fmt::format("{} problems found; start with {}.", problems, report.findings.front().id);
  if (report.hides_steps() && run.info.status != Status::failed) {
    return fmt::format("No problem found in {} requests. Whether they could be faster was not judged.",
                       format_count(report.requests->count));
  }
  if (report.summary.step_count == 0) return without_steps(run);
  if (run.info.status == Status::failed) return "The script failed; no problem was found in its steps until then.";
  if (run.info.status == Status::killed) return "The run was cut short; no problem was found in its steps until then.";
  if (std::string words = too_short(run, report.summary); !words.empty()) return words;
  const std::string doubt = reservation(run, report, trains);
  if (doubt.empty()) return "";
  return fmt::format("No problem found{}, but {}.", run.info.status == Status::running ? " so far" : "", doubt);
}

}  // namespace

void add_verdict(const Run& whole, Report& report) {
  const Run& run = report.shown(whole);
  const bool trains = !report.segments.empty() && report.segments[report.main_segment].trains;
  if (!report.hides_steps()) report.account = account_of(run, report.summary, findings_of_main_segment(report));
  const bool has_silenced_problem = silence_findings(whole.info, report);
  report.verdict = other_verdict(run, report, trains);
  if (has_silenced_problem) report.verdict = verdict_after_silencing(report, report.verdict);
  report.healthy = report.verdict.empty();
  if (report.healthy) report.verdict = healthy_words(run, report.account, trains);
}

}  // namespace torchpulse
