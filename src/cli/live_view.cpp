#include "cli/live_view.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "store/reader.h"

namespace torchpulse {
namespace {

constexpr int64_t kStepsJudged = 2000;
constexpr int64_t kTensorBoardGap = kSecond, kTerminalGap = 5 * kSecond, kLogGap = 55 * kSecond;

}  // namespace

LiveView::LiveView(fs::path folder, const std::string& tensorboard) : folder_(std::move(folder)) {
  if (!tensorboard.empty()) tensorboard_.emplace(tensorboard);
  status_.emplace();
}

void LiveView::read_run(int64_t steps) {
  // Other ranks may be a little ahead of the one that is counted.
  const int64_t unseen = tensorboard_ ? 2 * (steps - steps_read_) + tensorboard_->open_steps() : 0;
  const Run run = load_run(folder_, {.last_steps = std::max(kStepsJudged, unseen), .patience_ms = 100});
  const Report report = analyze(run);
  steps_read_ = steps;
  tokens_per_sample_ = report.tokens ? report.tokens->per_sample : std::nullopt;
  problem_.clear();
  if (!report.findings.empty() && report.findings.front().severity != Severity::info) {
    const Finding& first = report.findings.front();
    problem_ = first.id;
    if (first.location)
      problem_ += fmt::format(" {}:{}", fs::path(first.location->file).filename().string(), first.location->line);
  }
  write_tensorboard(run, report);
}

void LiveView::write_tensorboard(const Run& run, const Report& report) {
  try {
    if (!tensorboard_) return;
    // The best source can only rise, so the stream starts anew only when better evidence turns up.
    has_several_segments(run) ? tensorboard_->update(source_view(run, run.main().source), report)
                              : tensorboard_->update(run, report);
  } catch (const Error& error) {
    tensorboard_failure_ = error.what();
    tensorboard_.reset();
  }
}

void LiveView::update(const Progress& progress) {
  Progress shown = progress;
  shown.tokens_per_sample = tokens_per_sample_;
  status_->show(shown, problem_);
  if (progress.steps == 0 || progress.elapsed_ns < next_read_ns_) return;
  next_read_ns_ = progress.elapsed_ns + (tensorboard_             ? kTensorBoardGap
                                         : status_->interactive() ? kTerminalGap
                                                                  : kLogGap);
  read_run(progress.steps);
}

void LiveView::finish(const Run& run, const Report& report) {
  write_tensorboard(run, report);
  if (!tensorboard_failure_.empty()) {
    write_all(STDERR_FILENO,
              "torchpulse: TensorBoard's files are incomplete: " + printable(tensorboard_failure_) + "\n");
  }
}

}  // namespace torchpulse
