#include "analysis/learning.h"

#include <cmath>

#include "scenario.h"

namespace torchpulse {
namespace {

Scenario with_losses(const std::function<double(int)>& loss, int count = 200) {
  Scenario s("cpu");
  s.steps(count, {{kForward, 1}, {kBackward, 2}}, [&loss](Step& step, int i) {
    step.has_loss = true;
    step.loss = loss(i);
  });
  return s;
}

Scenario flat_loss() {
  return with_losses([](int i) { return 2.3 + 0.01 * (i % 3); });
}

// A look of three steps at an optimizer that works, but for `changes`.
void look_at_update(Scenario& s, int last_step, Fields changes) {
  changes.merge(Fields{{"look", 1.0 * last_step},
                       {"id", 1.0},
                       {"steps", 3.0},
                       {"updates", 3.0},
                       {"backwards", 3.0},
                       {"trainable", 4.0},
                       {"with_gradient", 4.0},
                       {"first_rate", 0.1},
                       {"last_rate", 0.1},
                       {"gradient_norm", 1.0},
                       {"changed", 1.0},
                       {"intervals", 2.0}});
  s.note("update-look", changes, 20, last_step);
}

Scenario looked_at(std::initializer_list<int> steps, const Fields& changes, Scenario s = flat_loss()) {
  for (const int step : steps) look_at_update(s, step, changes);
  return s;
}

const Fields kAtZeroRate = {{"changed", 0.0}, {"first_rate", 0.0}, {"last_rate", 0.0}};

TEST(Learning, IsAClaimThatNeedsEvidence) {
  EXPECT_EQ(learning_of(flat_loss().rank()), Learning::unknown);
  EXPECT_EQ(learning_of(looked_at({2}, {}).rank()), Learning::learns);
  EXPECT_EQ(learning_of(with_losses([](int i) { return 10.0 / (i + 1); }).rank()), Learning::learns);
  EXPECT_EQ(learning_of(looked_at({2}, kAtZeroRate).rank()), Learning::unknown);
  EXPECT_EQ(learning_of(looked_at({2, 13}, kAtZeroRate).rank()), Learning::fails);
}

TEST(NotLearning, AChangeBetweenLooksCounts) {
  Scenario s = looked_at({2, 13}, kAtZeroRate);
  EXPECT_EQ(s.first().severity, Severity::critical);
  Fields later = kAtZeroRate;
  later["changed_before"] = 1.0;
  look_at_update(s, 190, later);
  EXPECT_THAT(s.findings(), IsEmpty());
}

TEST(NotLearning, AScalerMaySkipItsFirstSteps) {
  const Fields skips = {{"changed", 0.0}, {"scaled", 1.0}, {"gradient_finite", 0.0}};
  EXPECT_THAT(looked_at({2, 13, 32}, skips).findings(), IsEmpty());
  EXPECT_THAT(looked_at({2, 13, 32, 67}, skips).first().evidence, HasSubstr("GradScaler"));
}

TEST(NotLearning, ARateThatEndsAtZeroIsSoundAndOneThatGetsThereEarlyIsNot) {
  EXPECT_THAT(looked_at({180, 195}, kAtZeroRate, looked_at({2}, {})).findings(), IsEmpty());
  const Finding early = looked_at({60, 75}, kAtZeroRate, looked_at({2}, {})).first();
  EXPECT_EQ(early.severity, Severity::warning);
  EXPECT_THAT(early.advice, HasSubstr("scheduler"));
}

TEST(NotLearning, RoundingIsNoFaultInAWarmUpOrAfterConvergence) {
  Fields lost = {{"changed", 0.0}, {"changed_share", 0.0}, {"dtype", "bfloat16"}};
  EXPECT_THAT(looked_at({2, 13}, lost).first().advice, HasSubstr("float32"));
  EXPECT_THAT(looked_at({60, 75}, lost, looked_at({2}, {})).findings(), IsEmpty());
  lost["first_rate"] = 0.05;
  EXPECT_THAT(looked_at({2, 13}, lost).findings(), IsEmpty());
}

TEST(NotLearning, AFirstEpochAtZeroMayBeAWarmUp) {
  Scenario s = looked_at({2, 13}, kAtZeroRate).note("loader", {{"training", 1.0}, {"passes", 1.0}});
  EXPECT_THAT(s.problems(), ElementsAre("not-learning"));
  s.run.info.status = Status::running;
  EXPECT_THAT(s.problems(), IsEmpty());
}

TEST(LossDiverging, IsFoundInTheMiddleOfALongRun) {
  Scenario s("cpu");
  s.steps(60'000, {{kForward, 1}}, [](Step& step, int i) {
    step.has_loss = true;
    step.loss = i < 30'000 ? 1 : 1e9;
  });
  EXPECT_THAT(s.problems(), ElementsAre("loss-diverging"));
  EXPECT_THAT(s.first().evidence, AllOf(HasSubstr("at step 29,99"), HasSubstr("at step 59,999")));
}

TEST(StaleGradients, MustBeTheRule) {
  const Fields stale = {{"stale_intervals", 2.0}, {"stale_tensors", 4.0}};
  EXPECT_THAT(looked_at({2}, stale).problems(), ElementsAre("stale-gradients"));
  EXPECT_THAT(looked_at({13}, {}, looked_at({2}, stale)).problems(), IsEmpty());
}

Scenario in_eval_mode(Fields changes) {
  changes.merge(
      Fields{{"id", 2.0}, {"steps", 3.0}, {"passes", 3.0}, {"eval_passes", 3.0}, {"changed", 1.0}, {"dropouts", 1.0}});
  return flat_loss().note("model-look", changes, 18, 52).note("landmark", {{"what", "eval"}, {"id", 2.0}}, 23);
}

TEST(WrongMode, IsAWarningOnlyIfItLooksLikeASlip) {
  const Finding left = in_eval_mode({{"was_training", 1.0}}).first();
  EXPECT_EQ(left.severity, Severity::warning);
  EXPECT_EQ(line_of(left), 23);
  EXPECT_THAT(left.evidence, HasSubstr("from step 50"));
  EXPECT_EQ(in_eval_mode({}).first().severity, Severity::info);
  for (const Fields& sound :
       std::vector<Fields>{{{"eval_passes", 2.0}}, {{"changed", 0.0}}, {{"dropouts", 0.0}}, {{"mixed_modes", 1.0}}})
    EXPECT_THAT(in_eval_mode(sound).findings(), IsEmpty());
}

TEST(LossDiverging, NeedsALastingRise) {
  EXPECT_EQ(with_losses([](int i) { return i < 195 ? 0.7 : std::pow(1e3, i - 194); }).first().severity,
            Severity::critical);
  EXPECT_THAT(with_losses([](int i) { return i < 100 ? 0.7 : 40; }).problems(), ElementsAre("loss-diverging"));
  EXPECT_THAT(with_losses([](int i) { return i == 100 || i == 199 ? 1e9 : 0.7; }).findings(), IsEmpty());
  EXPECT_THAT(with_losses([](int i) { return i == 0 ? 0 : 5; }).findings(), IsEmpty());
}

TEST(Verdict, IsNotHealthyIfTheLossEndsAboveItsBest) {
  const auto verdict = [](const std::function<double(int)>& loss) { return analyze(with_losses(loss).run).verdict; };
  EXPECT_THAT(verdict([](int i) { return i < 20 || i > 112 ? 2.3 : 0.4 - 1e-6 * i; }),
              HasSubstr("risen from 0.3999 to 2.3"));
  EXPECT_THAT(verdict([](int i) { return 2.3 + 0.001 * i; }), HasSubstr("the loss has risen"));
  EXPECT_THAT(verdict([](int i) { return i < 20 ? 2.3 : i < 120 ? 0.01 : 0.05; }), Not(HasSubstr("risen")));
}

TEST(LossDiverging, ATargetThatMovesMayRaiseTheLoss) {
  const auto rising = [] { return with_losses([](int i) { return i < 100 ? 0.7 : 400; }); };
  EXPECT_THAT(rising().note("optimizer", {}).note("optimizer", {}).findings(), IsEmpty());
  EXPECT_THAT(rising().site(5, kForward, "forward", 3, 1).site(6, kBackward, "backward", 1, 2).findings(), IsEmpty());
}

TEST(LossNotFinite, SaysWhereItBeganAsFarAsTheEvidenceGoes) {
  const auto found = [](const Fields& fields) {
    return with_losses([](int i) { return i < 100 ? 2 : NAN; }).note("bad-loss", fields, 0, 100).first();
  };
  EXPECT_THAT(found({{"variable", "x"}, {"variable_is_input", 1.0}}).evidence, HasSubstr("`x`, already held"));
  EXPECT_THAT(found({{"weights_finite", 0.0}}).evidence, HasSubstr("gradient of step 99"));
  EXPECT_THAT(found({{"weights_finite", 0.0}, {"updated", 1.0}}).evidence, Not(HasSubstr("gradient")));
  EXPECT_THAT(found({{"weights_finite", 1.0}}).evidence, HasSubstr("forward pass"));
  EXPECT_THAT(found({}).advice, HasSubstr("--find-nan 89"));
  const Scenario exploded = with_losses([](int i) { return i < 100 ? 2 : i < 106 ? std::pow(1e5, i - 99) : NAN; });
  EXPECT_THAT(exploded.problems(), ElementsAre("loss-not-finite"));
  EXPECT_THAT(exploded.first().evidence, HasSubstr("diverging since step 99"));
}

TEST(OutputNotFinite, IsProbablyMaskedIfTheLossIsFinite) {
  const auto seen = [](double gradients) {
    return flat_loss().note("bad-output", {{"gradients", gradients}, {"calls", 3.0}, {"bad_calls", 3.0}}).problems();
  };
  EXPECT_THAT(seen(0), ElementsAre("output-not-finite"));
  EXPECT_THAT(seen(1), IsEmpty());
}

}  // namespace
}  // namespace torchpulse
