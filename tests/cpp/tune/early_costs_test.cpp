#include <gmock/gmock.h>

#include "tune/simulated_script.h"

namespace torchpulse::tune {
namespace {

using testing::HasSubstr;

SimulatedScript searching_for_each_of(uint32_t shapes) {
  SimulatedScript script{.step_s = 0.01, .shapes = shapes, .new_shape_s = 0.4};
  script.facts.cudnn_benchmark = script.facts.has_convolutions = true;
  return script;
}

TEST(EarlyCosts, WhatAFewShapesCostOnceIsNoGainForALongRun) {
  for (const uint32_t shapes : {12, 25, 40}) {
    SimulatedScript script = searching_for_each_of(shapes);
    script.speedups = {{"precision=bf16", 2}};
    const Result result = script.tune(120);
    EXPECT_EQ(settings_text(result.recipe.settings), "precision=bf16") << shapes;
    EXPECT_NEAR(result.gain.factor, 2, 0.02) << shapes;
    EXPECT_THAT(result.notes, testing::Contains(HasSubstr("costs the script 400 ms once"))) << shapes;
  }
}

TEST(EarlyCosts, NewShapesCountForTheWholeOfAShortRun) {
  for (const int64_t steps : {60, 300}) {
    SimulatedScript script = searching_for_each_of(25);
    script.steps = steps;
    const Plan whole{.warmup_steps = 1, .least_steps = steps};
    const double gain = script.time_a_stretch({}, whole).step_s() / script.step_s;
    const Result result = script.tune(120);
    EXPECT_EQ(settings_text(result.recipe.settings), "cudnn_benchmark=false") << steps;
    EXPECT_NEAR(result.gain.factor, gain, 0.1 * gain) << steps;
  }
}

TEST(EarlyCosts, ShapesThatNeverRunOutCostEveryStep) {
  const Result result = searching_for_each_of(1'000'000).tune(120);
  EXPECT_NEAR(result.gain.factor, 41, 0.1);
  EXPECT_THAT(result.notes, testing::Contains(HasSubstr("will differ in a longer run")));
}

TEST(EarlyCosts, ARareShapeThatIsJustLargeCounts) {
  SimulatedScript script{.step_s = 0.01, .speedups = {{"precision=bf16", 2}}};
  script.twist = [](auto&, auto&, Measurement& run) {
    run.timed_s = 0;
    for (size_t i = 0; i < run.step_times_s.size(); ++i) {
      const bool is_rare = i % 5 == 0;
      if (is_rare) run.shapes[static_cast<size_t>(run.warmup_steps) + i] = static_cast<uint32_t>(2 + i / 5 % 15);
      run.timed_s += run.step_times_s[i] += is_rare ? 0.05 : 0;
    }
  };
  EXPECT_NEAR(script.tune(120).gain.factor, 0.02 / 0.015, 0.02);
}

TEST(EarlyCosts, LaterEpochsStandForALongRun) {
  for (const double first_epoch_s : {0.04, -0.008}) {
    SimulatedScript script{
        .step_s = 0.02, .speedups = {{"precision=bf16", 2}}, .epoch_steps = 80, .first_epoch_s = first_epoch_s};
    const Result result = script.tune(120);
    EXPECT_NEAR(result.gain.factor, 2, 1e-3) << first_epoch_s;
    EXPECT_THAT(result.notes, testing::Contains(HasSubstr(first_epoch_s > 0 ? "40.0 ms longer" : "8.00 ms less")));
  }
}

TEST(EarlyCosts, ARunThatStaysInALightFirstEpochIsNoFasterForThat) {
  SimulatedScript script{
      .step_s = 0.2, .speedups = {{"precision=bf16", 0.6}}, .epoch_steps = 100, .first_epoch_s = -0.19};
  EXPECT_EQ(settings_text(script.tune(120).recipe.settings), "");
}

TEST(EarlyCosts, AFirstEpochCountsForItsPartOfAShortRun) {
  SimulatedScript script{
      .step_s = 0.004, .steps = 320, .speedups = {{"precision=bf16", 4}}, .epoch_steps = 80, .first_epoch_s = 0.008};
  EXPECT_NEAR(script.tune(120).gain.factor, (0.004 + 0.002) / (0.001 + 0.002), 0.02);
}

// Epochs of 60 steps that are all alike. `extra_s` is by a step's place in its epoch.
Result tune_with_equal_epochs(const std::function<double(size_t)>& extra_s, bool resizes = false) {
  constexpr size_t kSteps = 60;
  SimulatedScript script{.step_s = 0.01, .speedups = {{"precision=bf16", 2}}, .epoch_steps = kSteps};
  script.twist = [&](auto&, auto&, Measurement& run) {
    for (auto step = static_cast<size_t>(run.warmup_steps); step < run.shapes.size(); ++step) {
      run.step_times_s[step - static_cast<size_t>(run.warmup_steps)] += extra_s(step % kSteps);
      run.timed_s += extra_s(step % kSteps);
    }
    for (size_t step = 0; resizes && step < run.shapes.size(); ++step)
      run.shapes[step] = static_cast<uint32_t>(1 + step / kSteps);
  };
  return script.tune(120);
}

TEST(EarlyCosts, WhatEachEpochPaysIsNoEarlyCost) {
  const std::vector<std::function<double(size_t)>> patterns = {
      [](size_t place) { return place == 0 ? 0.18 : 0; },               // a short checkpoint
      [](size_t place) { return 0.001 * static_cast<double>(place); },  // sorted batches
      [](size_t place) { return place % 2 == 0 ? 0.05 : 0; },           // two workers
  };
  for (const auto& pattern : patterns) EXPECT_EQ(tune_with_equal_epochs(pattern).baseline.first_epoch.count, 0);
  const Result resized = tune_with_equal_epochs([](size_t place) { return place == 0 ? 1.5 : 0; }, true);
  EXPECT_NEAR(resized.gain.factor, (0.01 + 1.5 / 60) / (0.005 + 1.5 / 60), 0.01);
}

}  // namespace
}  // namespace torchpulse::tune
