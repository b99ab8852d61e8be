// The orders in which frameworks call PyTorch.
#include <gtest/gtest.h>

#include "record/script.h"

namespace torchpulse::testing {
namespace {

using wire::Call;

std::vector<uint32_t> samples_in_steps(const Rank& rank) {
  std::vector<uint32_t> samples;
  for (const Step& step : rank.steps) samples.push_back(step.samples);
  return samples;
}

void micro_batch(Script& script, int64_t size) {
  script.forward(2, size);
  script.backward(3);
}

void evaluate_one_batch(Script& script) {
  script.iter(1, 2);
  script.next(1, 7, 2);
  script.exhaust(1, 2);
  script.forward(2, 7, 1, Script::kEvaluating);
}

TEST(Frameworks, TrainerFetchesAllOfAStepsBatchesFirst) {
  Script script;
  script.iter(1);
  for (int step = 0; step < 3; ++step) {
    for (const int size : {5, 4, 6, 3}) script.next(1, size);
    for (const int size : {5, 4, 6, 3}) micro_batch(script, size);
    script.optimize(1);
  }
  EXPECT_EQ(samples_in_steps(script.end()), std::vector<uint32_t>(3, 18));
}

TEST(Frameworks, AccelerateFetchesOneBatchAhead) {
  Script script;
  for (int epoch = 0; epoch < 2; ++epoch) {
    script.iter(1);
    script.next(1, 4);
    for (int batch = 1; batch <= 4; ++batch) {
      batch < 4 ? script.next(1, 4) : script.exhaust(1);
      micro_batch(script, 4);
      if (batch % 2 == 0) script.optimize(1);
    }
  }
  EXPECT_EQ(samples_in_steps(script.end()), std::vector<uint32_t>(4, 8));
}

TEST(Frameworks, ABatchThatIsUsedTwiceCountsOnce) {
  Script script;
  script.iter(1);
  for (int step = 0; step < 3; ++step) {
    script.next(1, 8);
    micro_batch(script, 8);
    micro_batch(script, 8);
    script.optimize(1);
  }
  EXPECT_EQ(samples_in_steps(script.end()), std::vector<uint32_t>(3, 8));
}

TEST(Frameworks, ALoaderDoesNotTrainBecauseAStepWithoutAFetchFollowsIt) {
  Script script;
  script.send({.type = wire::Type::note}, R"({"kind": "loader", "fields": {"id": 2}})");
  script.iter(1);
  script.next(1, 8);
  script.next(1, 8);
  script.train();
  evaluate_one_batch(script);
  script.exhaust(1);
  script.train();
  const Rank rank = script.end();
  EXPECT_TRUE(last_note<LoaderNote>(rank)->training.is_false());
  EXPECT_EQ(samples_in_steps(rank), std::vector<uint32_t>(2, 8));
}

TEST(Frameworks, AnEvaluationBeforeTrainingIsNoPartOfAStep) {
  Script script;
  script.iter(1, 2);
  script.next(1, 7, 2);
  script.next(1, 7, 2);
  script.forward(2, 7, 1, Script::kEvaluating);
  script.exhaust(1, 2);
  script.forward(2, 7, 1, Script::kEvaluating);
  script.iter(1);
  script.next(1, 8);
  script.train();
  const Rank rank = script.end();
  EXPECT_EQ(samples_in_steps(rank), std::vector<uint32_t>{8});
  EXPECT_EQ(rank.steps[0].duration_ns(), 8 * kMillisecond);
}

// Here nothing else shows it: the loader is the one that trains, and the module is frozen.
TEST(Frameworks, ADeclaredEvaluationIsOneButForItsCheckpoint) {
  Script script;
  script.send({.type = wire::Type::name, .site = 1}, "evaluation");
  for (int step = 0; step < 3; ++step) {
    script.next(1, 8);
    script.train();
    script.send({.type = wire::Type::phase_enter, .site = 1});
    script.next(1, 8);
    script.forward(2, 8, 5, Script::kEvaluating);
    script.save(4);
    script.next(1, 8);
    script.send({.type = wire::Type::phase_leave, .site = 1});
    script.pass(5);
  }
  const Rank rank = script.end();
  EXPECT_EQ(samples_in_steps(rank), std::vector<uint32_t>(3, 8));
  EXPECT_EQ(ms_in(rank.steps[1], Phase::evaluation), 4);
  EXPECT_EQ(ms_in(rank.steps[1], Phase::checkpoint), 4);
  EXPECT_EQ(ms_in(rank.steps[1], Phase::other), 5);
}

TEST(Frameworks, LightningsTrainingStepIsNotTheOptimizersTime) {
  Script script;
  for (int step = 0; step < 3; ++step) {
    script.next(1, 8);
    script.enter({.call = Call::step, .site = 40, .a = 1});
    script.pass(10);
    script.forward(2);
    script.pass(20);
    script.backward(3);
    script.pass(4);
    script.leave();
  }
  const Rank rank = script.end();
  ASSERT_EQ(rank.steps.size(), 3U);
  EXPECT_EQ(ms_in(rank.steps[1], Phase::other), 30);
  EXPECT_EQ(ms_in(rank.steps[1], Phase::optimizer), 4);
  for (const Site& site : rank.sites) {
    if (site.call != "step") continue;
    EXPECT_EQ(site.time_ns, 8 * kMillisecond);
  }
}

TEST(Collectives, AWaitInsideBackwardIsCommunicationAtThatLine) {
  Script script;
  for (int step = 0; step < 3; ++step) {
    script.forward(2);
    script.enter({.call = Call::backward, .flags = wire::kAccumulates, .site = 30});
    script.pass(3);
    script.span({.call = Call::collective}, 9);
    script.leave();
    script.optimize(1);
  }
  const Rank rank = script.end();
  EXPECT_EQ(ms_in(rank.steps[1], Phase::backward), 3);
  EXPECT_EQ(ms_in(rank.steps[1], Phase::communication), 9);
  const auto site = std::find_if(rank.sites.begin(), rank.sites.end(), [](auto& s) { return s.call == "collective"; });
  ASSERT_NE(site, rank.sites.end());
  EXPECT_EQ(site->location.line, 30);
}

TEST(Collectives, TheHostsWaitForAStalledGpuIsCommunication) {
  Script script;
  for (const auto& [stall_ms, wait_ms] : {std::pair(30, 50), {30, 10}, {5, 50}}) {
    script.train();
    script.send({.type = wire::Type::gpu_stall, .a = stall_ms * kMillisecond});
    script.read(wait_ms);
  }
  script.train();
  const Rank rank = script.end();
  EXPECT_EQ(ms_in(rank.steps[0], Phase::communication), 30);
  EXPECT_EQ(ms_in(rank.steps[0], Phase::sync), 20);
  EXPECT_EQ(ms_in(rank.steps[1], Phase::communication), 10);
  EXPECT_EQ(ms_in(rank.steps[2], Phase::communication), 5);  // the 20 ms that held nobody up are not carried over
  EXPECT_EQ(rank.steps[2].duration_ns(), 56 * kMillisecond);
}

TEST(Notebooks, ACellHasANameAndItsSource) {
  Locations locations("/project");
  locations.define("/tmp/kernel/123.py", "In[3]", "a = 1\ntrain()\n");
  const Location place = locations.complete({.file = "/tmp/kernel/123.py", .line = 2});
  EXPECT_EQ(place.file, "In[3]");
  EXPECT_EQ(place.context.at(static_cast<size_t>(2 - place.context_line)), "train()");
}

}  // namespace
}  // namespace torchpulse::testing
