#include "cli/outlets.h"

#include "base/json.h"
#include "base/text.h"
#include "store/reader.h"

namespace torchpulse {
namespace {

// The finding as in `report --json`, with the run that it is of.
std::string alert_document(const Run& run, const Report& report, const Finding& finding) {
  Json document = report_json(Run{}, Report{.findings = {finding}})["findings"][0];
  std::error_code ignored;
  document["run"] = {{"folder", fs::absolute(run.folder, ignored).string()},
                     {"name", run.info.name},
                     {"host", run.info.host},
                     {"status", kStatusNames[static_cast<size_t>(run.info.status)]},
                     {"steps", report.summary.step_count}};
  return dump_json(document, -1) + '\n';
}

// Never on stdout, which is the script's.
void show_outcomes(const std::vector<CommandQueue::Outcome>& outcomes) {
  for (const auto& [output, failure] : outcomes) {
    write_all(STDERR_FILENO, output.empty() || output.ends_with('\n') ? output : output + '\n');
    if (!failure.empty())
      write_all(STDERR_FILENO, "torchpulse: the --on-finding command " + printable(failure) + ".\n");
  }
}

}  // namespace

Outlets::Outlets(const std::string& on_finding, const std::vector<std::string>& trackers, RecordOptions& options)
    : folder_(options.folder) {
  if (!on_finding.empty()) commands_.emplace(on_finding, CommandQueue::Limits());
  if (trackers.empty()) return;
  trackers_.emplace(trackers, options);
  options.is_awaited = [this] { return trackers_->take_requests(); };
}

void Outlets::update(const Progress& progress) {
  constexpr int64_t kStepsRead = 2000, kReadGap = 3 * kSecond;
  if (!commands_ && !trackers_) return;
  if (commands_) show_outcomes(commands_->advance());
  if (trackers_) trackers_->answer(folder_);
  if (progress.steps == 0) next_read_ns_ = progress.elapsed_ns + kReadGap;
  if (progress.elapsed_ns < next_read_ns_) return;
  next_read_ns_ = progress.elapsed_ns + kReadGap;

  const Run run = load_run(folder_, {.last_steps = kStepsRead, .patience_ms = 100});
  const Report report = analyze(run);
  announce(run, report, false);
  if (trackers_) trackers_->publish(run, report);
}

void Outlets::announce(const Run& run, const Report& report, bool is_final) {
  if (!commands_) return;
  for (const Finding& finding : warnings_.take(report.findings, is_final))
    commands_->add(alert_document(run, report, finding));
  show_outcomes(commands_->advance());
}

void Outlets::finish() {
  for (const std::string& sentence : trackers_ ? trackers_->complaints() : std::vector<std::string>())
    write_all(STDERR_FILENO, "torchpulse: " + printable(sentence) + "\n");
  trackers_.reset();
  if (commands_) show_outcomes(commands_->finish());
}

}  // namespace torchpulse
