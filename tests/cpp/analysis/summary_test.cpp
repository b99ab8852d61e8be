#include "analysis/summary.h"

#include <gtest/gtest.h>

#include "analysis/report.h"
#include "base/clock.h"
#include "base/json.h"
#include "present/terminal/report_text.h"

namespace torchpulse {
namespace {

// Steps of 10 ms, but for those given.
Rank rank_with(int count, const std::map<int, int64_t>& forward_ms = {}) {
  Rank rank{.device = {.type = "cuda"}, .source = StepSource::optimizer};
  for (int i = 0; i < count; ++i) {
    Step step{.start_ns = i == 0 ? 0 : rank.steps.back().end_ns(), .samples = 32};
    step.phase_ns[Phase::forward] = (forward_ms.contains(i) ? forward_ms.at(i) : 6) * kMillisecond;
    step.phase_ns[Phase::data] = 4 * kMillisecond;
    rank.steps.push_back(step);
  }
  return rank;
}

TEST(Summary, LeavesOutTheWarmUpAndALateCompilation) {
  const Summary summary = summarize(rank_with(100, {{0, 900}, {8, 5000}}));
  EXPECT_EQ(summary.step_count, 100);
  EXPECT_EQ(summary.warmup_steps, 9U);
  EXPECT_EQ(summary.mean_ms, 10);
  EXPECT_EQ(summary.samples_per_s, 3200);
  EXPECT_EQ(summary.phases[Phase::data], 0.4);
}

TEST(Summary, BusyIsKernelTimeOverTheWholeRunsSteps) {
  Rank rank = rank_with(100);
  rank.sensors = {{.time_ns = 500 * kMillisecond, .gpu_busy = 0.9, .gpu_power_w = 100},
                  {.time_ns = 9 * kSecond, .gpu_busy = 0.9, .gpu_power_w = 200}};
  EXPECT_EQ(summarize(rank).gpu_source, "sensors");
  EXPECT_EQ(summarize(rank).energy_j, 150);
  rank.windows = {{.start_ns = 0, .end_ns = kSecond, .steps = 4, .busy_ns = 10 * kMillisecond}};
  EXPECT_EQ(summarize(rank).gpu_source, "kernels");
  EXPECT_EQ(summarize(rank).gpu_busy, 0.25);
}

TEST(Summary, TracingDoesNotCountButACheckpointInATracedStepDoes) {
  Rank rank = rank_with(105, {{50, 500}, {51, 500}});
  rank.windows = {{.start_ns = rank.steps[49].start_ns, .end_ns = rank.steps[51].start_ns, .steps = 2, .busy_ns = 1}};
  EXPECT_NEAR(*summarize(rank).mean_ms, 10, 1e-6);
  rank.steps[51].phase_ns[Phase::checkpoint] = 100 * kMillisecond;
  EXPECT_NEAR(*summarize(rank).mean_ms, 11, 1e-6);
}

TEST(Summary, SensorsCannotJudgeALoopAsShortAsTheirReadings) {
  Rank rank = rank_with(30);
  rank.sensors = {{.time_ns = 200 * kMillisecond, .gpu_busy = 0}, {.time_ns = 400 * kMillisecond, .gpu_busy = 0.6}};
  EXPECT_EQ(summarize(rank).gpu_busy, std::nullopt);
}

TEST(Summary, NvidiasReadingFromAfterTheLoopIsNotTheLoops) {
  Rank rank = rank_with(150);
  rank.sensors = {{.time_ns = kSecond, .gpu_busy = 0.9}, {.time_ns = 2 * kSecond, .gpu_busy = 0}};
  EXPECT_NEAR(summarize(rank).gpu_busy.value_or(0), 0.9, 1e-6);
}

TEST(Summary, EachReadingCountsForItsInterval) {
  Rank rank = rank_with(400);
  for (int ms = 200; ms <= 1000; ms += 200) rank.sensors.push_back({.time_ns = ms * kMillisecond, .gpu_busy = 0.1});
  for (int s = 2; s <= 4; ++s) rank.sensors.push_back({.time_ns = s * kSecond, .gpu_busy = 0.9});
  EXPECT_NEAR(summarize(rank).gpu_busy.value_or(0), 0.7, 0.02);
}

TEST(Summary, NoLessIsReservedThanWasAllocated) {
  Rank rank = rank_with(20);
  rank.memory = {{.allocated_bytes = 10, .reserved_bytes = 30, .peak_allocated_bytes = 60}};
  EXPECT_EQ(summarize(rank).peak_reserved_bytes, 60);
}

TEST(Summary, AbsentIsNotZero) {
  const torchpulse::Run run{.info = {.status = Status::finished}, .ranks = {rank_with(20)}};
  const Report report = analyze(run);
  const Json json = report_json(run, report);
  for (const char* key : {"/gpu/busy", "/gpu/source", "/memory/peak_allocated_bytes", "/loss/last"}) {
    EXPECT_TRUE(json.at(Json::json_pointer(key)).is_null()) << key;
  }
  EXPECT_NE(report_text(run, report, {}).find("busy n/a"), std::string::npos);
}

TEST(Summary, UsersTextStaysTextInTheTerminal) {
  torchpulse::Run run{.info = {.name = "a\x1b[2J.py", .missing = {"\x1b]0;x"}}, .ranks = {rank_with(20)}};
  run.ranks[0].scalars["\x1b[31m"] = {{1, 2}};
  run.ranks[0].named_phases["\x1b[1m"] = {{10, 2e6}};
  run.ranks[0].sites = {{.location = {"\x1b.py", 1, "f", 1, {"\x1b[5m"}}, .call = "next", .time_ns = kSecond}};
  EXPECT_EQ(report_text(run, analyze(run), {}).find('\x1b'), std::string::npos);
}

}  // namespace
}  // namespace torchpulse
