#include "analysis/compare.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "present/sample_run.h"
#include "present/terminal/compare_text.h"

namespace torchpulse::samples {
namespace {

using testing::HasSubstr;
using testing::Not;
using Verdict = Change::Verdict;

Comparison compared(const Run& a, const Run& b) {
  return compare_runs(a, {.summary = summarize(a.main())}, b, {.summary = summarize(b.main())});
}

struct NoiseCase {
  const char* name;
  Pace pace;
};

class GateOnNoisyRuns : public testing::TestWithParam<NoiseCase> {
 protected:
  static constexpr int kPairs = 100;

  struct Counts {
    int failed = 0, covered = 0;
  };

  // B is also longer, so that it ends at another point between stalls.
  static Counts count(double slowdown) {
    Counts counts;
    for (uint64_t pair = 0; pair < kPairs; ++pair) {
      Pace a = GetParam().pace, b = a;
      a.seed = 2 * pair;
      b.seed = 2 * pair + 1;
      b.steps += 37;
      b.step_ms *= slowdown;
      b.stall_ms *= slowdown;
      const Comparison comparison = compared(paced_run(a), paced_run(b));
      counts.failed += check_gate(comparison, 5).failed;
      counts.covered += comparison.time.interval->low <= slowdown && slowdown <= comparison.time.interval->high;
    }
    std::printf("%s, %.2f times as slow: of %d, %d fail the gate and %d intervals hold the truth\n", GetParam().name,
                slowdown, kPairs, counts.failed, counts.covered);
    return counts;
  }
};

TEST_P(GateOnNoisyRuns, RarelyRaisesAFalseAlarm) {
  const Counts counts = count(1);
  EXPECT_LE(counts.failed, kPairs / 20);
  EXPECT_GE(counts.covered, kPairs * 9 / 10);
}

TEST_P(GateOnNoisyRuns, CatchesTenPercent) { EXPECT_GE(count(1.1).failed, kPairs * 19 / 20); }

INSTANTIATE_TEST_SUITE_P(
    Noise, GateOnNoisyRuns,
    testing::Values(
        NoiseCase{"Independent", {.noise = 0.2}}, NoiseCase{"Short", {.steps = 60, .noise = 0.08}},
        NoiseCase{"Correlated", {.noise = 0.08, .correlation = 0.8}},
        NoiseCase{"Drifting", {.noise = 0.04, .correlation = 0.95}},
        NoiseCase{"Checkpoints", {.noise = 0.05, .correlation = 0.5, .stall_period = 70, .stall_ms = 500}},
        NoiseCase{
            "UnmarkedStalls",
            {.noise = 0.05, .correlation = 0.5, .stall_period = 45, .stall_ms = 400, .stall_phase = Phase::other}},
        NoiseCase{"StrayStalls", {.noise = 0.1, .stray_share = 0.02}}),
    [](const auto& instance) { return instance.param.name; });

// These 300 steps say as much as 8 independent ones. Taken as independent, a third of the pairs would fail.
TEST(Compare, AWanderingMachineRarelyFailsTheGate) {
  int failed = 0;
  for (uint64_t seed = 0; seed < 800; seed += 2) {
    const auto run = [](uint64_t one) { return paced_run({.noise = 0.2, .correlation = 0.95, .seed = one}); };
    failed += check_gate(compared(run(seed), run(seed + 1)), 5).failed;
  }
  EXPECT_LE(failed, 400 / 20);
}

TEST(Compare, SaysSoWhenNothingChanged) {
  const Comparison comparison = compared(paced_run({.noise = 0.05}), paced_run({.noise = 0.05, .seed = 2}));
  EXPECT_THAT(comparison.verdict, HasSubstr("No measurable change"));
  for (const Change& phase : comparison.phases) EXPECT_EQ(phase.verdict, Verdict::same) << phase.key;
  EXPECT_TRUE(comparison.settings.empty());
  EXPECT_EQ(comparison_json(comparison)["result"], "no measurable change");
}

TEST(Compare, CatchesACostThatOnlyRareStepsPay) {
  const Comparison comparison = compared(paced_run({}), paced_run({.stall_period = 100, .stall_ms = 400}));
  EXPECT_NEAR(*comparison.time.ratio, 1.2, 1e-6);
  EXPECT_EQ(comparison.median_time.verdict, Verdict::same);
  EXPECT_EQ(comparison.verdict, "B is 20.0% slower than A. The phase that changed most is checkpoint.");
  EXPECT_TRUE(check_gate(comparison, 19).failed);
  EXPECT_FALSE(check_gate(comparison, 21).failed);
}

TEST(Compare, ASlowerMedianPassesWhenTheRunIsFaster) {
  const Comparison comparison = compared(paced_run({.stall_period = 10, .stall_ms = 200}), paced_run({.step_ms = 24}));
  EXPECT_EQ(comparison.median_time.verdict, Verdict::worse);
  EXPECT_FALSE(check_gate(comparison, 5).failed);
}

TEST(Compare, UsesThroughputWhenBatchSizesDiffer) {
  const Comparison comparison = compared(paced_run({}), paced_run({.step_ms = 40, .batch = 256}));
  EXPECT_TRUE(comparison.per_sample);
  EXPECT_NEAR(*comparison.throughput.a, 3200, 0.01);
  EXPECT_NEAR(*comparison.throughput.b, 6400, 0.01);
  EXPECT_THAT(comparison.verdict, HasSubstr("2.0× faster"));
  EXPECT_FALSE(check_gate(comparison, 5).failed);
}

TEST(Compare, CountsTheSamplesOfAllRanks) {
  torchpulse::Run two = paced_run({.step_ms = 25});
  two.ranks[0].world_size = 2;
  EXPECT_NEAR(*compared(paced_run({}), two).throughput.ratio, 1.6, 1e-6);
}

TEST(Compare, WarnsOfAnUnknownBatchSize) {
  const Comparison comparison = compared(paced_run({}), paced_run({.batch = 0}));
  EXPECT_FALSE(comparison.per_sample);
  EXPECT_THAT(comparison.caveats, testing::ElementsAre(HasSubstr("batch size is unknown")));
}

TEST(Compare, ShowsMemoryEnergySettingsAndEnvironment) {
  torchpulse::Run a = paced_run({}), b = paced_run({.step_ms = 10});
  add_readings(a, 100 * kMillisecond);
  add_readings(b, 100 * kMillisecond);
  b.ranks[0].memory.back().allocated_bytes = 4 * kGiB;
  b.ranks[0].torch_version = "2.9";
  b.info.settings["precision"] = "bf16";
  b.info.environment["OMP_NUM_THREADS"] = "4";
  const Json json = comparison_json(compared(a, b));
  const Json& resources = json["resources"];
  EXPECT_EQ(resources["peak_allocated_bytes"]["verdict"], "worse");
  EXPECT_EQ(resources["peak_reserved_bytes"]["verdict"], "same");
  EXPECT_EQ(resources["power_w"]["verdict"], "same");
  EXPECT_EQ(resources["energy_j"]["verdict"], "better");
  EXPECT_NEAR(resources["energy_j"]["a"].get<double>(), 310 * 0.02, 0.1);
  EXPECT_EQ(dump_json(json["settings"], -1), R"({"recipe precision":{"a":null,"b":"bf16"}})");
  EXPECT_EQ(json["environment"].size(), 2U);
}

TEST(Compare, TooFewStepsCannotPassAGate) {
  for (const torchpulse::Run& few : {torchpulse::Run{}, paced_run({.steps = 3})}) {
    const Comparison comparison = compared(paced_run({}), few);
    EXPECT_THAT(compare_text(comparison, {}), HasSubstr("Speed cannot be compared: B has fewer"));
    EXPECT_TRUE(comparison_json(comparison)["speedup"].is_null());
    EXPECT_THROW(check_gate(comparison, 5), Error);
  }
}

TEST(CompareText, KeepsNamesAsTextAndFitsTheTerminal) {
  torchpulse::Run b = paced_run({.step_ms = 31, .noise = 0.1});
  add_readings(b, 100 * kMillisecond);
  b.info.name = b.folder = b.info.settings["\x1b[1m"] = "\x1b[2J训练";
  for (const int columns : {64, 80}) {
    const std::string text = compare_text(compared(paced_run({}), b), {.columns = columns});
    EXPECT_THAT(text, HasSubstr("\\x1b[2J训练"));
    EXPECT_THAT(text, Not(HasSubstr("\x1b")));
    for (const std::string& line : split(text, '\n')) EXPECT_LE(display_width(line), columns) << line;
  }
}

}  // namespace
}  // namespace torchpulse::samples
