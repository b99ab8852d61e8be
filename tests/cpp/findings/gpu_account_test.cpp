// What a close look of four steps may and may not say of all the others.
#include "findings/scenario.h"

namespace torchpulse {
namespace {

// Steps of 30 ms on a Mac. In a look, the GPU works 8 ms of each in one layer, called at line 1, and waits 1 ms for
// line 2.
Scenario looked_at(double busy_ms) {
  Scenario s("mps");
  s.steps(100, {{kForward, 10}, {kOther, 20}});
  for (const Step& step : s.rank().steps)
    s.rank().gpu_steps.push_back({.time_ns = step.start_ns, .buffers = 1, .busy_ns = ms(busy_ms)});
  s.rank().windows.push_back({.start_ns = ms(89),
                              .end_ns = ms(209),
                              .steps = 4,
                              .busy_ns = ms(32),
                              .labels = {"Net.big\nLinear", "linear"},
                              .lines = {{.file = "train.py", .line = 1}, {.file = "train.py", .line = 2}},
                              .work = {{.line = 1, .layer = 1, .op = 2, .phase = kForward, .time_ns = ms(8)},
                                       {.layer = 1, .op = 2, .phase = kBackward, .time_ns = ms(24)}},
                              .idle = {{.line = 2, .time_ns = ms(4)}}});
  return s;
}

TEST(GpuAccount, WorkWithoutALineHasThatOfItsLayer) {
  const GpuAccount gpu = analyze(looked_at(8).run).gpu;
  EXPECT_NEAR(gpu.lines.at(0).share, 1, 0.01);
  EXPECT_EQ(gpu.unseen_share, 0);
}

TEST(GpuAccount, APauseBetweenTheLooksIsNotLaidOnTheLinesInThem) {
  const GpuAccount gpu = analyze(looked_at(8).site(7, kOther, "sampled", 1, 20).run).gpu;
  ASSERT_EQ(gpu.idle.size(), 2u);
  EXPECT_EQ(gpu.idle[0].location->line, 7);
  EXPECT_NEAR(gpu.idle[0].share, 20.0 / 30, 0.01);
  EXPECT_NEAR(gpu.idle[1].share, 1.0 / 30, 0.01);
}

TEST(GpuAccount, WorkBetweenTheLooksIsNotLaidOnThemUnlessShapesDiffer) {
  Scenario s = looked_at(24);
  EXPECT_NEAR(analyze(s.run).gpu.lines.at(0).time, 8e6, 1e5);
  EXPECT_NEAR(analyze(s.run).gpu.unseen_share, 2.0 / 3, 0.01);
  for (size_t i = 20; i < s.rank().steps.size(); ++i) s.rank().steps[i].shape = 2;
  EXPECT_NEAR(analyze(s.run).gpu.lines.at(0).time, 24e6, 1e5);
}

}  // namespace
}  // namespace torchpulse
