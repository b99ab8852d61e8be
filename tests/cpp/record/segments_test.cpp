// One test for each shape of run that docs/dev/steps.md lists under segments.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "analysis/report.h"
#include "base/json.h"
#include "base/text.h"
#include "present/terminal/report_text.h"
#include "record/script.h"

namespace torchpulse::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using wire::Call;
using wire::Type;

// As "30 optimizer".
std::vector<std::string> shape_of(const torchpulse::Run& run) {
  std::vector<std::string> shape;
  for (const LoadedSegment& loaded : segments_of(run.main())) {
    shape.push_back(std::to_string(loaded.step_count) + " " +
                    std::string(kStepSourceNames[static_cast<size_t>(loaded.segment.source)]));
  }
  return shape;
}

void infer(Script& script, int calls, int64_t module, int64_t batch = 8, double ms = 1, uint32_t site = 21) {
  for (int i = 0; i < calls; ++i)
    script.span({.call = Call::forward, .flags = Script::kEvaluating, .site = site, .a = module, .b = batch}, ms);
}

void train_steps(Script& script, int steps, int64_t model, double loss = 1) {
  for (int i = 0; i < steps; ++i) script.train(loss, model);
}

void define_model(Script& script, uint32_t module, const std::string& name, const std::string& caller = "") {
  script.send(wire::ModelDefinition{module, 100}.pack(), name + '\0' + caller);
}

TEST(Segments, EachModelOfASweepIsOne) {
  for (const int steps : {2, 10, 100}) {
    for (const bool loader : {false, true}) {
      Script script;
      for (int model = 1; model <= 4; ++model) {
        for (int i = 0; i < steps; ++i) {
          if (loader) script.next(1, 8);
          script.train(model, model);
        }
        script.pass(500);
      }
      const auto run = script.ended_run();
      EXPECT_EQ(shape_of(run), std::vector(4, std::to_string(steps) + " optimizer")) << loader;
      for (const SegmentReport& listed : analyze(run).segments) {
        EXPECT_EQ(listed.summary.first_loss, listed.segment.number);
        EXPECT_EQ(listed.summary.last_loss, listed.segment.number);
        EXPECT_EQ(listed.summary.mean_ms, loader ? 7 : 6) << "making the next model is no step's time";
      }
    }
  }
}

TEST(Segments, ASweepWithoutOptimizersIsToldApartByItsModels) {
  Script script;
  for (int model = 1; model <= 3; ++model) {
    for (int i = 0; i < 40; ++i) {
      script.forward(1, 8, model);
      script.backward(1);
    }
  }
  EXPECT_EQ(shape_of(script.ended_run()), std::vector<std::string>(3, "40 backward"));
}

TEST(Segments, AFoldKeepsItsEvaluation) {
  Script script;
  for (int fold = 1; fold <= 3; ++fold) {
    train_steps(script, 30, fold);
    infer(script, 10, fold);
  }
  EXPECT_EQ(shape_of(script.ended_run()), std::vector<std::string>(3, "30 optimizer"));
}

TEST(Segments, AnotherModelBetweenTwoTrainingLoopsIsOne) {
  Script script;
  train_steps(script, 30, 1);
  infer(script, 50, 7);
  train_steps(script, 30, 2);
  infer(script, 50, 7);
  EXPECT_THAT(shape_of(script.ended_run()), ElementsAre("30 optimizer", "50 forward", "30 optimizer", "50 forward"));
}

TEST(Segments, ALateOptimizerErasesNothing) {
  for (const int by_hand : {200, 35'000}) {
    Script script;
    for (int i = 0; i < by_hand; ++i) {
      script.forward(1, 8, 5);
      script.backward(1, 3, wire::kAccumulates, 31);
      if (i % 5000 == 0) script.run_so_far();
    }
    train_steps(script, 5, 1);
    const auto run = script.ended_run();
    EXPECT_THAT(shape_of(run), ElementsAre(std::to_string(by_hand) + " backward", "5 optimizer"));
    EXPECT_EQ(analyze(run).summary.step_count, by_hand == 200 ? 5 : by_hand);
  }
}

TEST(Segments, InferenceBeforeAndAfterTrainingAreTheirOwn) {
  Script script;
  infer(script, 20, 1, 64, 1, 22);
  train_steps(script, 30, 1);
  infer(script, 40, 1, 1, 1, 23);
  const auto run = script.ended_run();
  EXPECT_THAT(shape_of(run), ElementsAre("20 forward", "30 optimizer", "40 forward"));
  const Json json = report_json(run, analyze(run));
  EXPECT_EQ(json["steps"]["count"], 30);
  EXPECT_EQ(json["steps"]["source"], "optimizer");
  EXPECT_EQ(json["segments"][0]["kind"], "inference");
  EXPECT_EQ(json["segments"][0]["steps"]["batch_size"], 64);
  EXPECT_EQ(json["segments"][1]["kind"], "training");
  EXPECT_TRUE(json["segments"][2]["loss"]["last"].is_null());
}

TEST(Segments, InferenceThatOutlastsTheHistoryIsStillCounted) {
  Script script;
  train_steps(script, 10, 1);
  infer(script, 80'000, 1);
  EXPECT_THAT(shape_of(script.ended_run()), ElementsAre("10 optimizer", "80000 forward"));
}

TEST(Segments, AnEmbedderAndAGeneratorHaveTheirOwnRates) {
  Script script;
  define_model(script, 1, "Embedder");
  define_model(script, 2, "Generator");
  infer(script, 30, 1, 64, 1);
  infer(script, 300, 2, 1, 2, 22);
  const auto run = script.ended_run();
  const Report report = analyze(run);
  EXPECT_THAT(shape_of(run), ElementsAre("30 forward", "300 forward"));
  EXPECT_EQ(report.segments[0].summary.samples_per_s, 64'000);
  EXPECT_EQ(report.summary.samples_per_s, 500);
  EXPECT_THAT(report_text(run, report, {}), HasSubstr("one call of Generator"));
}

TEST(Segments, MicroBatchesAreNoneHoweverManyThereAre) {
  for (const int accumulated : {2, 16, 300, 3000}) {
    Script script;
    for (int step = 0; step < 3; ++step) {
      for (int i = 0; i < accumulated; ++i) {
        script.next(1, 8);
        infer(script, 3, 9);  // a teacher
        script.forward(1);
        script.backward(1);
        if (i == accumulated / 2) script.run_so_far();
      }
      script.optimize(1);
    }
    const auto run = script.ended_run();
    EXPECT_THAT(shape_of(run), ElementsAre("3 optimizer")) << accumulated;
    EXPECT_EQ(run.main().steps.at(0).samples, 8U * accumulated);
  }
}

TEST(Segments, TwoLoopsThatTakeTurnsBecomeOne) {
  Script script;
  for (int turn = 0; turn < 20; ++turn) train_steps(script, 80, 1 + turn % 2);
  EXPECT_THAT(shape_of(script.ended_run()), ElementsAre("80 optimizer", "80 optimizer", "1440 optimizer"));
}

TEST(Segments, AMethodThatCallsTheLayersItselfIsOneStep) {
  for (const int blocks : {4, 40}) {
    for (const bool embeds : {false, true}) {
      Script script;
      for (uint32_t module = 1; module < 100; ++module) define_model(script, module, "Linear", "Net");
      for (int pass = 0; pass < 50; ++pass) {
        if (embeds) infer(script, 1, 99);
        for (int block = 0; block < blocks; ++block) {
          infer(script, 1, 1);  // shared
          infer(script, 1, 2 + block);
        }
      }
      const auto run = script.ended_run();
      EXPECT_THAT(shape_of(run), ElementsAre("50 forward")) << blocks << embeds;
      EXPECT_EQ(step_words(run.main().segments.at(0)), "one pass through the layers of Net");
    }
  }
}

TEST(Segments, AModelThatIsNewInEachStepMakesNone) {
  Script script;
  for (int model = 1; model <= 3000; ++model) script.train(1, model);
  EXPECT_THAT(shape_of(script.ended_run()), ElementsAre("3000 optimizer"));
}

TEST(Segments, TheModelThatDivergedIsNamed) {
  Script script;
  for (int model = 1; model <= 4; ++model) {
    train_steps(script, 3, model);
    train_steps(script, 97, model, model == 2 ? std::nan("") : 0.5);
  }
  const Report report = analyze(script.ended_run());
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].severity, Severity::critical);
  EXPECT_EQ(report.findings[0].segment, 2);
  EXPECT_THAT(report.findings[0].evidence,
              HasSubstr("The 2nd of 4 models diverged. The loss was first seen to be NaN at step 3"));
  EXPECT_EQ(report.summary.step_count, 400);
}

TEST(Segments, AFaultInLearningIsShownForAnyModelOfALongSweep) {
  Script script;
  for (int model = 1; model <= 10; ++model) {
    train_steps(script, 10, model);
    train_steps(script, model == 1 ? 30 : 20, model, model == 4 ? 1e9 : 0.5);
  }
  const Report report = analyze(script.ended_run());
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].id, "loss-diverging");
  EXPECT_EQ(report.findings[0].segment, 4);
}

TEST(Segments, SettingUpTheNextModelIsNoStall) {
  for (const int next_model : {1, 2}) {
    Script script;
    train_steps(script, 30, 1);
    script.pass(60'000);
    script.send(wire::Stall{0, 10 * kSecond}.pack());
    train_steps(script, 30, next_model);
    const auto findings = analyze(script.ended_run()).findings;
    EXPECT_EQ(std::count_if(findings.begin(), findings.end(), [](auto& found) { return found.id == "stalled"; }),
              next_model == 1 ? 1 : 0);
  }
}

TEST(Segments, TheSummaryOfHundredsIsShort) {
  Script script;
  for (int model = 1; model <= 600; ++model) train_steps(script, 5, model, model % 7 == 0 ? std::nan("") : 1);
  const auto run = script.ended_run();
  const Report report = analyze(run);
  EXPECT_EQ(report.segments.size(), 600U);
  const std::string text = report_text(run, report, {});
  EXPECT_LT(split(text, '\n').size(), 60U) << text;
  EXPECT_THAT(report.findings.at(0).evidence, HasSubstr("The 7th, 14th, 21st, 28th, 35th and 80 more of 600 models"));
}

TEST(Segments, BeyondTheLimitNoStepIsLost) {
  Script script;
  for (int model = 1; model <= 4200; ++model) {
    for (int i = 0; i < 16; ++i) script.optimize(1, model);
  }
  const auto run = script.ended_run();
  EXPECT_EQ(run.main().step_count(), 4200 * 16);
  EXPECT_EQ(run.main().segments.size(), loops::Segmenter::kMaxSegments);
  EXPECT_THAT(script.missing(), ElementsAre(HasSubstr("more than 4,096 segments")));
}

TEST(Segments, APartialLoadDescribesThePresent) {
  Script script;
  train_steps(script, 3000, 1, 7);
  train_steps(script, 2000, 2, 5);
  const Report report = analyze(script.run_so_far({.last_steps = 100}));
  ASSERT_EQ(report.segments.size(), 1U);
  EXPECT_EQ(report.segments[0].segment.number, 2);
  EXPECT_EQ(report.summary.step_count, 5000);
  EXPECT_EQ(report.summary.first_loss, 5);
}

TEST(Segments, AWindowOfMicroBatchesIsNotTakenForSteps) {
  Script script;
  script.send({.type = Type::note}, R"({"kind": "process", "fields": {"device": "cuda"}})");
  const auto end_window = [&script](int64_t busy_ms) {
    script.send(wire::WindowEnd{4}.pack());
    script.send(wire::WindowDone{1, busy_ms * kMillisecond}.pack());
  };
  for (int step = 0; step < 30; ++step) {
    for (int batch = 0; batch < 16; ++batch) {
      script.forward(1);
      script.backward(1);
      if (step == 0 && batch == 2) script.send({.type = Type::window_begin});
      if (step == 0 && batch == 6) end_window(8);
    }
    script.optimize(0);
    if (step == 2) script.send({.type = Type::window_begin});
    if (step == 6) end_window(4 * 24);
  }
  EXPECT_EQ(analyze(script.ended_run()).summary.gpu_busy, 0.75);
}

// A revision takes back what was already in the file.
TEST(Segments, DoNotDependOnWhenTheRunIsWritten) {
  for (unsigned seed = 0; seed < 9; ++seed) {
    std::array<std::string, 2> results;
    for (const bool often : {false, true}) {
      std::mt19937 random(seed);
      Script script;
      script.send({.type = Type::name, .site = 1}, "score");
      for (int loop = 0; loop < 12; ++loop) {
        const auto kind = random() % 3, model = 1 + random() % 4, steps = 1 + random() % (seed > 0 ? 60 : 2000);
        for (unsigned i = 0; i < steps; ++i) {
          if (kind == 0) infer(script, 1, static_cast<int64_t>(model));
          if (kind > 0) script.forward(1, 8, static_cast<int64_t>(model));
          if (kind > 0) script.backward(1, i);
          if (kind > 1) script.optimize(1, static_cast<int64_t>(model));
          script.send({.type = Type::scalar, .site = 1, .a = script.value(i)});
          if (often && i % (1 + steps / 3) == 0) script.run_so_far();
        }
      }
      const auto run = script.ended_run();
      Json json = report_json(run, analyze(run));
      json.erase("run");
      for (const Step& step : run.main().steps) json["starts"].push_back({step.start_ns, step.end_ns(), step.loss});
      for (const Point& point : run.main().scalars.at("score")) json["points"].push_back(point.step);
      results[often ? 1 : 0] = json.dump();
    }
    EXPECT_TRUE(results[0] == results[1]) << "seed " << seed;
  }
}

}  // namespace
}  // namespace torchpulse::testing
