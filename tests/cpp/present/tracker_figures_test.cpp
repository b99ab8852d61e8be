#include "present/export/tracker_figures.h"

#include <gmock/gmock.h>

#include "base/json.h"
#include "present/sample_run.h"

namespace torchpulse {
namespace {

TEST(TrackerFigures, EachRunOfASweepGetsItsOwnSegments) {
  torchpulse::Run run = samples::paced_run({.steps = 300, .step_ms = 20});
  Rank& rank = run.ranks[0];
  const int64_t second_ns = run.info.duration_ns;
  const torchpulse::Run second = samples::paced_run({.steps = 100, .step_ms = 10});
  for (Step step : second.main().steps) {
    step.start_ns += second_ns - kSecond;
    rank.steps.push_back(step);
  }
  rank.segments = {{.source = StepSource::optimizer, .start_ns = kSecond},
                   {.source = StepSource::optimizer, .first_step = 300, .start_ns = second_ns}};
  const auto since = [&run](int64_t ns) {
    return closing_tracker_figures(run, run.info.start_unix_ns + ns)["metrics"];
  };
  EXPECT_EQ(since(0)["torchpulse/summary/steps"], 400);
  EXPECT_EQ(since(0)["torchpulse/summary/step_ms"], 20);
  EXPECT_EQ(since(second_ns - 1)["torchpulse/summary/steps"], 100);
  EXPECT_EQ(since(second_ns - 1)["torchpulse/summary/step_ms"], 10);
  EXPECT_EQ(since(second_ns + kSecond)["torchpulse/summary/step_ms"], 10);

  const Json live = live_tracker_figures(run, analyze(run))["metrics"];
  EXPECT_EQ(live["torchpulse/step_ms"], 10);
  EXPECT_FALSE(live.contains("torchpulse/gpu_busy"));
}

}  // namespace
}  // namespace torchpulse
