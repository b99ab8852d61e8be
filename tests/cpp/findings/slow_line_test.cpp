#include "findings/scenario.h"

namespace torchpulse {
namespace {

using testing::AllOf;

Location line_with(int line, const std::string& function, const std::string& source) {
  return {.file = "train.py", .line = line, .function = function, .context_line = line, .context = {source}};
}

// 100 steps with 10 ms in the model, and 30 ms more in the phase of `stack`.
Scenario with_code(Stack stack, int64_t Stack::*doing, const std::string& device = "cpu") {
  Scenario s(device);
  Milliseconds phases = {{kForward, 4}, {kBackward, 6}};
  phases[stack.phase] += 30;
  s.steps(100, phases).note("model", {});
  stack.samples = 300;
  stack.steps = 90;
  stack.*doing = ms(30 * 99);
  s.rank().stacks = {stack,
                     {.location = line_with(3, "<module>", "y = model(x)"),
                      .phase = kForward,
                      .in_pytorch = true,
                      .samples = 40,
                      .steps = 30,
                      .native_ns = ms(4 * 99)}};
  return s;
}

TEST(SlowLine, NamesTheLineAndTheLibraryFunctionUnderIt) {
  const Stack metric{.location = line_with(20, "<module>", "f1 = f1_score(y, guess)"),
                     .callee = "sklearn.metrics.f1_score",
                     .without_pytorch = true};
  const Scenario s = with_code(metric, &Stack::native_ns);
  EXPECT_THAT(s.problems(), ElementsAre("slow-line"));
  EXPECT_EQ(line_of(s.first()), 20);
  EXPECT_NEAR(s.first().expected_speedup.value_or(0), 4, 0.01);
  EXPECT_THAT(s.first().evidence, HasSubstr("`sklearn.metrics.f1_score`"));
}

TEST(SlowLine, TellsPythonInsideForwardFromTheModelsOperators) {
  const Stack inside{.location = line_with(9, "forward", "mask = build(n)"), .phase = kForward};
  EXPECT_THAT(with_code(inside, &Stack::python_ns).problems(), ElementsAre("slow-line"));
  EXPECT_THAT(with_code(inside, &Stack::native_ns).findings(), IsEmpty());
}

TEST(SlowLine, NamesTheCallbackAndSaysThatItWaits) {
  const Stack callback{.location = line_with(14, "on_log", "post(logs)"), .role = "callback", .part = "Logger.on_log"};
  EXPECT_THAT(with_code(callback, &Stack::blocked_ns).first().evidence,
              AllOf(HasSubstr("the callback `Logger.on_log`"), HasSubstr("computes nothing")));
}

TEST(SlowLine, CostsNothingWhileTheGpuIsBusy) {
  const Stack code{.location = line_with(20, "<module>", "text = render(state)")};
  EXPECT_THAT(with_code(code, &Stack::python_ns, "cuda").busy(0.98).problems(), IsEmpty());
  const Scenario idle = with_code(code, &Stack::python_ns, "cuda").busy(0.5);
  EXPECT_THAT(idle.problems(), ElementsAre("slow-line"));
  EXPECT_NEAR(idle.first().expected_speedup.value_or(0), 2, 0.01);
}

TEST(SlowLine, NeedsSamplesFromSeveralSteps) {
  Scenario s = with_code({.location = line_with(20, "<module>", "text = render(state)")}, &Stack::python_ns);
  s.rank().stacks[0].steps = 1;
  EXPECT_THAT(s.findings(), IsEmpty());
  EXPECT_FALSE(analyze(s.run).healthy);
}

TEST(SlowLine, TellsOperatorsAfterTheBackwardPassFromThoseOfTheLoss) {
  const auto with_operators = [](bool after_backward) {
    const Stack code{.location = line_with(20, "<module>", "average.lerp_(w, 0.1)"), .after_backward = after_backward};
    Scenario s = with_code(code, &Stack::native_ns);
    for (Step& step : s.rank().steps) step.phase_ns[kOther] = ms(10);
    return analyze(s.run);
  };
  EXPECT_THAT(with_operators(false).findings, IsEmpty());
  EXPECT_EQ(with_operators(true).verdict, "1 problem found: slow-line.");
}

TEST(SlowLine, LeavesOnePauseOutOfTheLineBesideIt) {
  Scenario s = with_code({.location = line_with(20, "<module>", "post(logs)")}, &Stack::blocked_ns);
  Stack pause = s.rank().stacks[0];
  pause.location = line_with(21, "<module>", "input()");
  pause.steps = 1;
  s.rank().stacks.push_back(pause);
  EXPECT_NEAR(s.first().expected_speedup.value_or(0), 1.6, 0.01);
}

TEST(Account, SumsToTheWholeStepAndGivesEachLossItsGain) {
  const Stack code{.location = line_with(20, "<module>", "text = render(state)")};
  const Account account = analyze(with_code(code, &Stack::python_ns).run).account;
  EXPECT_NEAR(account.share(AccountEntry::Kind::necessary), 0.25, 0.01);
  EXPECT_NEAR(account.share(AccountEntry::Kind::lost), 0.75, 0.01);
  EXPECT_NEAR(account.share(AccountEntry::Kind::unexplained), 0, 0.01);
  EXPECT_EQ(account.entries.at(1).name, "slow-line");
  EXPECT_NEAR(account.entries.at(1).expected_speedup.value_or(0), 4, 0.01);
}

Scenario serving(int steps, const Milliseconds& phases) {
  Scenario s("cpu");
  s.rank().source = StepSource::forward;
  return s.steps(steps, phases);
}

TEST(Verdict, IsHealthyOnlyIfLittleIsLeftOfARunThatIsLongEnough) {
  EXPECT_TRUE(analyze(serving(100, {{kForward, 10}, {kOther, 1}}).run).healthy);
  EXPECT_THAT(analyze(serving(100, {{kForward, 10}, {kOther, 10}}).run).verdict, HasSubstr("50% of a step is unexp"));
  EXPECT_EQ(analyze(serving(6, {{kForward, 100}}).run).verdict, "Too few steps to judge.");
  EXPECT_EQ(analyze(serving(50, {{kForward, 0.1}}).run).verdict, "Too short a run to judge.");
}

TEST(Verdict, IsNotHealthyWithoutEvidenceOfLearningOrOfTheGpusWork) {
  EXPECT_THAT(analyze(Scenario("cpu").steps(100, {{kForward, 10}}).run).verdict, HasSubstr("not seen to learn"));
  EXPECT_THAT(analyze(Scenario("cuda").steps(100, {{kForward, 10}}).run).verdict, HasSubstr("was not measured"));
}

}  // namespace
}  // namespace torchpulse
