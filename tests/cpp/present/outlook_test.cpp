#include "analysis/outlook.h"

#include <gmock/gmock.h>

#include "analysis/smoothed_loss.h"
#include "present/html/html.h"
#include "present/sample_run.h"
#include "present/terminal/report_text.h"
#include "present/terminal/status_line.h"
#include "store/notes.h"

namespace torchpulse::samples {
namespace {

// 300 steps of 20 ms so far, and a plan that was made as the third ended.
torchpulse::Run planned_run(NoteCount steps_left, bool at_most = false) {
  torchpulse::Run run = paced_run({});
  run.info.status = Status::running;
  Rank& rank = run.ranks[0];
  rank.last_event_ns = rank.steps.back().end_ns();
  rank.notes.push_back(stored_note(PlanNote{{rank.steps[2].end_ns(), 2}, steps_left, at_most}));
  return run;
}

TEST(Outlook, CountsOnFromThePlanAtTheMeanPace) {
  const Outlook outlook = outlook_of(planned_run(9'297).main(), Status::running).value();
  EXPECT_EQ(outlook.total_steps, 9'300);
  EXPECT_EQ(outlook.time_left_ns, 180 * kSecond);
  EXPECT_EQ(total_words(outlook) + ", " + time_left_words(outlook), "of 9,300, 3 min left");
  const Outlook bound = outlook_of(planned_run(297 + 200'000, true).main(), Status::running).value();
  EXPECT_EQ(total_words(bound) + ", " + time_left_words(bound), "of at most 200,300, up to 1 h 7 min left");
}

TEST(Outlook, IsAbsentRatherThanWrong) {
  EXPECT_TRUE(outlook_of(planned_run(297).main(), Status::finished));
  EXPECT_FALSE(outlook_of(planned_run(296).main(), Status::running)) << "it has gone beyond its total";
  EXPECT_FALSE(outlook_of(planned_run(298).main(), Status::finished)) << "it finished short of its total";
  EXPECT_FALSE(outlook_of(planned_run(std::nullopt).main(), Status::running));
  EXPECT_FALSE(outlook_of(planned_run(int64_t{1} << 50).main(), Status::running));
  EXPECT_FALSE(outlook_of(planned_run(1000).main(), Status::killed).value().time_left_ns);

  Rank rank = planned_run(1000).main();
  rank.segments = {{.source = StepSource::optimizer}, {.source = StepSource::forward, .first_step = 200}};
  EXPECT_FALSE(outlook_of(rank, Status::running)) << "another kind of loop has followed";
}

TEST(Outlook, MakesRoomInTheStatusLineButLeavesTheProblem) {
  const Progress progress{.steps = 12,
                          .samples_per_s = 847,
                          .loss = 1.5,
                          .gpu_busy = 0.5,
                          .memory_bytes = kGiB,
                          .outlook = Outlook{12, 5000, false, 40 * kSecond}};
  EXPECT_EQ(status_text(progress, ""), "step 12 of 5,000 · 40 s left · 847 samples/s · GPU 50% · 1.00 GiB · loss 1.5");
  EXPECT_EQ(status_text(progress, "input-bound", 78),
            "step 12 of 5,000 · 40 s left · 847 samples/s · loss 1.5 · ! input-bound");
}

TEST(StatusLine, ShowsRequestsOrRealTokens) {
  Progress progress{.steps = 400, .samples_per_s = 10, .memory_bytes = kGiB, .tokens_per_sample = 30};
  EXPECT_EQ(status_text(progress, ""), "step 400 · 300 tokens/s · GPU n/a · 1.00 GiB · loss n/a");
  progress.requests = RequestPace{.count = 7, .median_ms = 250, .tokens_per_s = 40};
  EXPECT_EQ(status_text(progress, ""), "request 7 · median 250 ms · 40 tokens/s · GPU n/a · 1.00 GiB");
}

TEST(SmoothedLoss, IsTheMeanOfTheLatestAndHidesNoFault) {
  torchpulse::Run run = paced_run({.steps = 2000});
  std::vector<Step>& steps = run.ranks[0].steps;
  for (size_t i = 0; i < steps.size(); ++i) steps[i].loss = static_cast<double>(i);
  steps[1900].loss = 1e30;
  steps[1901].loss = NAN;
  EXPECT_EQ(last_smoothed_loss(run.main()), (1950 + 1999) / 2.0);
  steps.back().loss = INFINITY;
  EXPECT_EQ(last_smoothed_loss(run.main()), INFINITY);
  steps.resize(20);
  EXPECT_EQ(last_smoothed_loss(run.main()), 18.5);
  steps.resize(19);
  EXPECT_EQ(last_smoothed_loss(run.main()), std::nullopt);
}

TEST(WatchedFigures, AreInTheSummaryAndOnThePage) {
  torchpulse::Run run = planned_run(997);
  run.ranks[0].scalars = {{"accuracy", {{299, 0.5}}},
                          {"eval_loss", {{9, 3}, {289, 2}}},
                          {"gradient_norm", {{0, 9}, {20, 7}}},
                          {"learning_rate", {{299, 0.001}}}};
  const Report report = analyze(run);
  const std::string summary = report_text(run, report, {.columns = 100}), page = run_page(run, report);
  for (const char* part : {"step 300 of 1,000 · 14 s left", "learning rate 0.001 · gradient norm 7 at step 20\n",
                           "Logged  eval_loss 2 · accuracy 0.5\n", " smoothed"}) {
    EXPECT_THAT(summary, testing::HasSubstr(part));
  }
  for (const char* part : {"<b>300</b> of 1,000", "<span>Learning rate</span><b>0.001</b>", "\"Gradient norm\""}) {
    EXPECT_THAT(page, testing::HasSubstr(part));
  }
}

}  // namespace
}  // namespace torchpulse::samples
