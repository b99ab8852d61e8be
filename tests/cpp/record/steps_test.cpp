#include <gtest/gtest.h>

#include <random>

#include "record/script.h"

namespace torchpulse::testing {
namespace {

using wire::Call;
using wire::Type;

TEST(Steps, HoldAllTheTimeFromOneBatchToTheNext) {
  Script script;
  script.iter(5);
  for (int i = 0; i < 3; ++i) {
    script.next(4, 32);
    script.train(i);
    script.pass(7);
  }
  const Rank rank = script.end();
  ASSERT_EQ(rank.steps.size(), 3U);
  EXPECT_EQ(rank.source, StepSource::optimizer);
  const Step& step = rank.steps[1];
  EXPECT_EQ(ms_in(step, Phase::data), 4);
  EXPECT_EQ(ms_in(step, Phase::forward), 2);
  EXPECT_EQ(ms_in(step, Phase::backward), 3);
  EXPECT_EQ(ms_in(step, Phase::optimizer), 1);
  EXPECT_EQ(ms_in(step, Phase::other), 7);
  EXPECT_EQ(step.samples, 32U);
  EXPECT_EQ(step.loss, 1);
  EXPECT_EQ(rank.steps[0].restart_ns, 9 * kMillisecond);
  EXPECT_EQ(ms_in(rank.steps[2], Phase::other), 0) << "what follows the loop is not a step's";
}

TEST(Steps, AreVisibleAsSoonAsTheyEnd) {
  Script script;
  for (size_t i = 1; i <= 4; ++i) {
    script.train(static_cast<double>(i));
    const Rank rank = script.so_far();
    ASSERT_EQ(rank.steps.size(), i);
    EXPECT_EQ(rank.steps.back().loss, static_cast<double>(i));
  }
  script.forward(1);
  EXPECT_EQ(script.end().steps.size(), 4U);
}

TEST(Steps, AccumulatedBatchesAreOne) {
  for (const bool divided : {false, true}) {
    Script script;
    for (int i = 0; i < 12; ++i) {
      script.next(1, 8);
      script.forward(1);
      script.backward(1, i % 4, wire::kAccumulates | (divided && i % 4 > 0 ? wire::kDividedLoss : 0));
      if (i % 4 == 3) script.optimize(1);
    }
    const Rank rank = script.end();
    ASSERT_EQ(rank.steps.size(), 3U);
    EXPECT_EQ(rank.steps[0].samples, 32U);
    EXPECT_EQ(rank.steps[0].loss, divided ? 6 : 1.5);
  }
}

TEST(Steps, TwoOptimizersAreOne) {
  for (const int generator_every : {1, 5}) {
    Script script;
    for (int i = 0; i < 20; ++i) {
      script.train(1, 1);
      if (i % generator_every == 0) script.train(2, 2);
    }
    const Rank rank = script.end();
    ASSERT_EQ(rank.steps.size(), 20U);
    EXPECT_EQ(rank.steps[5].duration_ns(), 12 * kMillisecond);
    EXPECT_EQ(rank.steps[5].samples, 8U);
  }
}

TEST(Steps, SeveralCriticStepsOnOneBatchAreOne) {
  Script script;
  for (int i = 0; i < 10; ++i) {
    script.next(1, 8);
    for (int critic = 0; critic < 5; ++critic) script.train(1, 1);
    script.train(2, 2);
  }
  EXPECT_EQ(script.end().steps.size(), 10U);
}

TEST(Steps, SeveralUpdatesOfOneOptimizerOnOneBatchAreSeveral) {
  Script script;
  for (int i = 0; i < 10; ++i) {
    script.next(1, 8);
    for (int pass = 0; pass < 3; ++pass) script.train();
  }
  EXPECT_EQ(script.end().steps.size(), 30U);
}

TEST(Steps, OneLoopAfterAnotherCountsBoth) {
  for (const int second : {2, 10, 100}) {
    Script script;
    for (int i = 0; i < 30; ++i) script.train(1, 1);
    for (int i = 0; i < second; ++i) script.train(1, 2);
    EXPECT_EQ(script.end().steps.size(), 30U + second);
  }
}

TEST(Steps, AClosureRunsManyTimesInOne) {
  Script script;
  for (int i = 0; i < 3; ++i) {
    script.enter({.call = Call::step, .site = 40, .a = 1});
    for (int pass = 0; pass < 5; ++pass) {
      script.forward(1);
      script.backward(1, 10 - pass);
    }
    script.leave();
  }
  const Rank rank = script.end();
  ASSERT_EQ(rank.steps.size(), 3U);
  EXPECT_EQ(rank.steps[1].samples, 8U);
  EXPECT_EQ(rank.steps[1].loss, 10);
  EXPECT_EQ(ms_in(rank.steps[1], Phase::backward), 5);
}

TEST(Steps, ByBackwardLeaveOutAGradientPenalty) {
  Script script;
  for (int i = 0; i < 6; ++i) {
    script.forward(1);
    script.backward(1, 99, wire::kBuildsGraph, 29);
    script.backward(1, 2);
  }
  const Rank rank = script.end();
  EXPECT_EQ(rank.source, StepSource::backward);
  ASSERT_EQ(rank.steps.size(), 6U);
  EXPECT_EQ(rank.steps[3].loss, 2);
}

TEST(Steps, OfInferenceSpanItsModules) {
  Script script;
  for (int i = 0; i < 7; ++i) {
    script.forward(1, 4, 1, Script::kEvaluating);
    script.forward(2, 4, 2, Script::kEvaluating);
  }
  const Rank rank = script.end();
  EXPECT_EQ(rank.source, StepSource::forward);
  ASSERT_EQ(rank.steps.size(), 7U);
  EXPECT_EQ(ms_in(rank.steps[2], Phase::forward), 3);
  EXPECT_EQ(rank.steps[2].samples, 4U);
}

TEST(Steps, ByReadFollowTheLoopAndNotTheSetUp) {
  Script script;
  for (int i = 0; i < 10; ++i) script.read(0, 3, 0, wire::kOnHost);
  for (int i = 0; i < 50; ++i) {
    script.pass(2);
    script.read(0, 15, 100 - i, wire::kOnHost);
    if (i % 10 == 0) script.read(0, 17, 0, wire::kOnHost);
  }
  const Rank rank = script.end();
  EXPECT_EQ(rank.source, StepSource::read);
  ASSERT_EQ(rank.steps.size(), 50U);
  EXPECT_EQ(rank.steps.back().loss, 51);
}

TEST(Steps, MarkedByTheScriptWin) {
  Script script;
  script.send({.type = Type::name, .site = 1}, "accuracy");
  for (int i = 0; i < 4; ++i) {
    script.train();
    script.train();
    script.send({.type = Type::step, .a = 100, .b = script.value(0.5)});
    script.send({.type = Type::scalar, .site = 1, .a = script.value(i)});
  }
  const Rank rank = script.end();
  EXPECT_EQ(rank.source, StepSource::explicit_call);
  ASSERT_EQ(rank.steps.size(), 4U);
  EXPECT_EQ(rank.steps[0].duration_ns(), 12 * kMillisecond);
  EXPECT_EQ(rank.steps[0].samples, 100U);
  EXPECT_EQ(rank.steps[0].loss, 0.5);
  for (const Point& point : rank.scalars.at("accuracy")) EXPECT_EQ(point.step, point.value);
}

TEST(Samples, AreThoseThatReachABackwardPass) {
  constexpr uint8_t kNoGradients = wire::kModel | wire::kTrainingMode;
  for (const bool loader : {false, true}) {
    for (const uint8_t flags : {kNoGradients, Script::kTraining}) {
      Script script;
      for (int i = 0; i < 5; ++i) {
        if (loader) script.next(1, 8);
        script.train();
        script.forward(1, 100, 1, flags);
      }
      for (const Step& step : script.end().steps) EXPECT_EQ(step.samples, 8U) << loader << int{flags};
    }
  }
}

TEST(Samples, CountOnceIfTheNextBatchIsFetchedBeforeTheBackwardPass) {
  Script script;
  script.next(1, 8);
  for (int i = 0; i < 5; ++i) {
    script.forward(1);
    script.next(1, 8);
    script.backward(1);
    script.optimize(1);
  }
  for (const Step& step : script.end().steps) EXPECT_EQ(step.samples, 8U);
}

TEST(Samples, OfBatchesThatShareABackwardPassAddUp) {
  Script script;
  for (int i = 0; i < 12; ++i) {
    script.next(1, 8);
    script.forward(1);
    if (i % 4 < 3) continue;
    script.backward(1);
    script.optimize(1);
  }
  for (const Step& step : script.end().steps) EXPECT_EQ(step.samples, 32U);
}

TEST(Samples, WithoutALoaderAddUpOnlyInAccumulation) {
  for (const uint32_t last_line : {30, 31}) {
    Script script;
    for (int i = 0; i < 3; ++i) {
      for (const uint32_t line : {30U, 30U, last_line}) {
        script.forward(1);
        script.backward(1, 1, wire::kAccumulates, line);
      }
      script.optimize(1);
    }
    for (const Step& step : script.end().steps) EXPECT_EQ(step.samples, last_line == 30 ? 24U : 8U);
  }
}

TEST(Phases, AValidationPassThatKeepsGradientsIsEvaluation) {
  Script script;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const int loader : {1, 2}) {
      script.iter(1, loader);
      for (int i = 0; i < 4; ++i) {
        script.next(1, 8 * loader, loader);
        loader == 1 ? script.train() : script.forward(5, 16);
      }
      script.exhaust(1, loader);
    }
  }
  const Rank rank = script.end();
  ASSERT_EQ(rank.steps.size(), 8U);
  EXPECT_EQ(ms_in(rank.steps[4], Phase::evaluation), 26);
  EXPECT_EQ(ms_in(rank.steps[4], Phase::data), 2);
  EXPECT_EQ(ms_in(rank.steps[4], Phase::forward), 2);
  EXPECT_EQ(rank.steps[4].samples, 8U);
}

TEST(Phases, TrainingThatStaysInEvalModeIsNoEvaluation) {
  Script script;
  for (int i = 0; i < 3; ++i) script.train();
  for (int i = 0; i < 3; ++i) {
    script.forward(2, 8, 1, wire::kModel | wire::kGradients);
    script.backward(3);
    script.optimize(1);
    script.forward(7, 8, 1, Script::kEvaluating);
  }
  const Step step = script.end().steps.at(4);
  EXPECT_EQ(ms_in(step, Phase::forward), 2);
  EXPECT_EQ(ms_in(step, Phase::evaluation), 7);
  EXPECT_EQ(step.samples, 8U);
}

TEST(Phases, AnEvaluationOwnsItsDataAndReads) {
  Script script;
  const auto evaluate = [&script] {
    script.iter(1, 2);
    for (int i = 0; i < 3; ++i) {
      script.next(2, 8, 2);
      script.forward(3, 8, 1, Script::kEvaluating);
      script.read(1);
    }
    script.exhaust(1, 2);
  };
  evaluate();
  for (int epoch = 0; epoch < 2; ++epoch) {
    script.iter(1);
    for (int i = 0; i < 4; ++i) {
      script.next(1, 8);
      script.train();
    }
    script.exhaust(1);
    evaluate();
    script.save(30);
  }
  const Rank rank = script.end();
  ASSERT_EQ(rank.steps.size(), 8U);
  EXPECT_EQ(ms_in(rank.steps[0], Phase::evaluation), 0);
  for (const size_t last : {3, 7}) {
    EXPECT_EQ(ms_in(rank.steps[last], Phase::evaluation), 20);
    EXPECT_EQ(ms_in(rank.steps[last], Phase::checkpoint), 30);
    EXPECT_EQ(ms_in(rank.steps[last], Phase::data), 2);
    EXPECT_EQ(ms_in(rank.steps[last], Phase::sync), 0);
  }
}

TEST(Phases, AFrozenTeacherIsForward) {
  Script script;
  for (int i = 0; i < 4; ++i) {
    script.next(1, 8);
    script.forward(5, 8, 2, Script::kEvaluating);
    script.train();
  }
  const Step step = script.end().steps.at(2);
  EXPECT_EQ(ms_in(step, Phase::forward), 7);
  EXPECT_EQ(ms_in(step, Phase::evaluation), 0);
}

TEST(Phases, AWaitForABusyGpuIsNotIdleTime) {
  Script script;
  for (int i = 0; i < 5; ++i) {
    script.train();
    script.read(20);
    script.pass(2);
    script.read(0.5);
    script.pass(1);
  }
  const Rank rank = script.end();
  EXPECT_EQ(ms_in(rank.steps[2], Phase::sync), 20.5);
  EXPECT_EQ(rank.steps[2].sync_idle_ns, 3'500'000);
  EXPECT_EQ(rank.steps[2].waits, 2U);
  const auto site = std::find_if(rank.sites.begin(), rank.sites.end(), [](auto& s) { return s.call == "item"; });
  ASSERT_NE(site, rank.sites.end());
  EXPECT_EQ(site->location.line, 60);
  EXPECT_EQ(site->calls, 8);
}

TEST(Phases, ALossMayArriveAfterItsStep) {
  Script script;
  for (int i = 0; i < 6; ++i) {
    script.forward(1);
    script.span({.call = Call::backward, .flags = wire::kAccumulates, .a = 100 + i}, 1);
    script.optimize(1);
  }
  for (const int i : {4, 0, 5}) script.send({.type = Type::loss, .a = 100 + i, .b = std::bit_cast<int64_t>(i + 0.5)});
  const Rank rank = script.end();
  for (const size_t i : {0, 4, 5}) EXPECT_EQ(rank.steps[i].loss, static_cast<double>(i) + 0.5);
  EXPECT_FALSE(rank.steps[2].has_loss);
}

TEST(Phases, AlwaysSumToTheWallTime) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&random](unsigned bound) { return static_cast<int>(random() % bound); };
    const unsigned kinds = 7 + seed % 6;  // fewer kinds leave weaker evidence
    Script script;
    for (int i = 0; i < 300; ++i) {
      const double ms = below(5);
      switch (below(kinds)) {
        case 0:
          script.pass(ms);
          break;
        case 1:
          script.read(ms, 60 + below(2), 1, below(2) ? wire::kOnHost : 0);
          break;
        case 2:
          script.next(ms, 8, 1 + below(2));
          break;
        case 3:
          below(2) ? script.exhaust(ms) : script.iter(ms, 1 + below(2));
          break;
        case 4:
          script.save(ms);
          break;
        case 5:
          script.send({.type = Type::enter, .call = Call::compile});
          break;  // its end is lost
        case 6:
          script.send({.type = Type::leave, .call = Call::backward});
          break;
        case 7:
          script.forward(ms, 8, 1 + below(3));
          break;
        case 8:
          script.forward(ms, 8, 1 + below(3), Script::kEvaluating);
          break;
        case 9:
          script.backward(ms);
          break;
        case 10:
          script.optimize(ms, 1 + below(3));
          break;
        default:
          script.send({.type = Type::step});
      }
    }
    const Rank rank = script.end();
    ASSERT_FALSE(rank.steps.empty()) << "seed " << seed;
    for (size_t i = 1; i < rank.steps.size(); ++i) {
      // The time between two segments is no step's.
      const auto begins_here = [i](const Segment& segment) { return segment.first_step == static_cast<int64_t>(i); };
      ASSERT_GE(rank.steps[i].start_ns, rank.steps[i - 1].end_ns()) << "seed " << seed << ", step " << i;
      if (std::any_of(rank.segments.begin(), rank.segments.end(), begins_here)) continue;
      ASSERT_EQ(rank.steps[i].start_ns, rank.steps[i - 1].end_ns()) << "seed " << seed << ", step " << i;
    }
    EXPECT_LE(rank.steps.back().end_ns(), script.now());
  }
}

}  // namespace
}  // namespace torchpulse::testing
