// The figures of requests, and findings that fit them.
#include "analysis/compare.h"
#include "findings/scenario.h"

namespace torchpulse {
namespace {

// One request of 10 ms at the start of each step. The first takes three times as long.
Scenario serving(uint32_t traits, double pause_ms = 90, double latency_ms = 10) {
  Scenario s = Scenario("cpu").steps(41, {{kForward, latency_ms}, {kOther, pause_ms}});
  s.rank().source = StepSource::forward;
  s.rank().request_kinds = {"\nNet"};
  for (const Step& step : s.rank().steps) {
    const int64_t number = std::ssize(s.rank().requests) + 1;
    s.rank().requests.push_back({step.start_ns, ms(number == 1 ? 3 * latency_ms : latency_ms), number, traits, 1});
  }
  return s;
}

Scenario generating(const std::string& device, const std::string& entry) {
  Scenario s(device);
  s.steps(200, {{kForward, 4}}, [](Step& step, int i) { step.shape = static_cast<uint32_t>(i) + 1; }).busy(0.1);
  s.rank().source = StepSource::forward;
  s.rank().request_kinds = {entry + "\nLlama"};
  for (int64_t i = 0; i < 4; ++i) {
    s.rank().requests.push_back({.start_ns = ms(200) * i,
                                 .duration_ns = ms(200),
                                 .number = i + 1,
                                 .rounds = 50,
                                 .input_tokens = 100,
                                 .output_tokens = 50,
                                 .first_token_ns = ms(4),
                                 .decode_ns = ms(196)});
  }
  return s;
}

TEST(RequestFigures, KeepWarmUpAndIdleTimeApart) {
  const Requests requests = analyze(serving(Request::kServed).run).requests.value_or(Requests());
  EXPECT_EQ(requests.count, 41);
  EXPECT_EQ(requests.warmup_ms, 30);
  EXPECT_EQ(requests.p95_ms, 10);
  EXPECT_NEAR(requests.per_s.value_or(0), 100, 1e-6);
  EXPECT_NEAR(requests.idle_s.value_or(0), 3.58, 1e-6);
}

TEST(RequestFigures, HaveNoLatencyIfNothingWaitsForTheGpu) {
  const Requests requests = analyze(serving(Request::kUnread).run).requests.value_or(Requests());
  EXPECT_EQ(requests.count, 41);
  EXPECT_FALSE(requests.median_ms || requests.per_s || requests.idle_s);
}

TEST(RequestFigures, TellPrefillFromDecoding) {
  const Requests requests = analyze(generating("cpu", "").run).requests.value_or(Requests());
  EXPECT_NEAR(requests.prefill_tokens_per_s.value_or(0), 25'000, 1e-6);
  EXPECT_NEAR(requests.decode_tokens_per_s.value_or(0), 250, 1e-6);
}

TEST(RequestFigures, GiveTheShareOfTheBandwidthOnAKnownGpu) {
  Scenario s = generating("mps", "");
  for (Request& request : s.rank().requests) request.weight_bytes = 200'000'000;
  EXPECT_FALSE(analyze(s.run).requests.value_or(Requests()).bandwidth_share);
  s.rank().device.name = "Apple M2";  // 100 GB/s
  EXPECT_NEAR(analyze(s.run).requests.value_or(Requests()).bandwidth_share.value_or(0), 0.5, 0.02);
}

TEST(IdleServer, HasNotStalledUnlessItStandsInItsModel) {
  const auto standing = [](uint32_t traits, const char* function) {
    Scenario s = serving(traits);
    s.run.info.status = Status::running;
    return s.note("stall", {{"seconds", 60.0}, {"stack", std::string("  File \"a.py\", line 7, in ") + function}}, 7,
                  41);
  };
  EXPECT_THAT(standing(Request::kServed, "wait").findings(), IsEmpty());
  EXPECT_THAT(standing(Request::kServed, "_call_impl").problems(), ElementsAre("stalled"));
  EXPECT_THAT(standing(0, "wait").problems(), ElementsAre("stalled")) << "a batch job has nothing to wait for";
  EXPECT_FALSE(analyze(serving(Request::kServed).run).healthy);
}

TEST(Servers, AreComparedByLatencyAndNotByTheirPauses) {
  const torchpulse::Run a = serving(Request::kServed, 90, 10).run, b = serving(Request::kServed, 900, 5).run;
  const Comparison comparison = compare_runs(a, analyze(a), b, analyze(b));
  EXPECT_THAT(comparison.verdict, HasSubstr("2.0× faster than A, per request"));
}

TEST(Generation, IsAdvisedAStaticCacheAndNeverPaddingOrALargerBatchSize) {
  EXPECT_THAT(generating("cuda", "Llama.generate()").first().advice, HasSubstr("cache_implementation=\"static\""));
  EXPECT_THAT(generating("cuda", "").first().advice, HasSubstr("Allocate the cache once"));
  Scenario growing = generating("mps", "").note("new-shapes", {}, 9, 6);
  growing.memory([](MemorySample& sample, int64_t i) { sample.process_bytes = kGiB + 2 * kMiB * i; });
  ASSERT_THAT(growing.problems(), testing::Contains("memory-growth"));
  const std::vector<Finding> on_a_mac = growing.findings();
  ASSERT_THAT(on_a_mac, Not(IsEmpty()));
  for (const Finding& finding : on_a_mac)
    EXPECT_THAT(finding.advice, Not(testing::ContainsRegex("Pad|batch size|compile")));
}

TEST(Generation, WithoutACacheIsAWarningIfItsRoundsAreSlow) {
  Scenario s = generating("cpu", "Llama.generate()");
  EXPECT_THAT(s.findings(), IsEmpty());
  for (Request& request : s.rank().requests) request.traits = Request::kUncached;
  EXPECT_EQ(s.first().id, "no-cache");
  EXPECT_THAT(s.problems(), IsEmpty());
  for (Request& request : s.rank().requests) request.rounds = 20;
  EXPECT_THAT(s.problems(), ElementsAre("no-cache"));
  EXPECT_THAT(s.first().advice, HasSubstr("use_cache=True"));
}

TEST(FailedRequests, AreAFindingAndInNoOtherFigure) {
  Scenario s = serving(0, 0);
  s.rank().requests.back().traits = Request::kFailed;
  EXPECT_EQ(s.first().id, "requests-failing");
  EXPECT_THAT(s.problems(), IsEmpty());
  s.run.info.status = Status::failed;
  EXPECT_THAT(s.note("exception", {{"type", "ValueError"}}, 9, 41).findings(), IsEmpty());
  for (size_t i = 1; i < 30; ++i) s.rank().requests[i] = {.start_ns = ms(10), .traits = Request::kFailed};
  EXPECT_THAT(s.problems(), ElementsAre("requests-failing"));
  const Requests requests = analyze(s.run).requests.value_or(Requests());
  EXPECT_EQ(requests.failed, 30);
  EXPECT_EQ(requests.count, 11);
  EXPECT_EQ(requests.median_ms, 10);
}

TEST(Pipeline, ThatTakesItsTextsOneAtATimeIsNotCalledHealthy) {
  const auto verdict = [](int batch) {
    Scenario s = serving(0, 0);
    s.rank().request_kinds = {"Pipeline()\nBert"};
    s.rank().requests = {{.duration_ns = s.now(), .number = 1, .rounds = 41, .input_tokens = 400}};
    for (Step& step : s.rank().steps) step.samples = batch;
    return analyze(s.run).verdict;
  };
  EXPECT_THAT(verdict(1), HasSubstr("one at a time"));
  EXPECT_THAT(verdict(8), HasSubstr("Healthy"));
}

}  // namespace
}  // namespace torchpulse
