// Causes that no line shows.
#include "findings/scenario.h"

namespace torchpulse {
namespace {

// A note at the end of every `every` steps. `totals` are for one step, and `fields` stay as they are.
Scenario& spans(Scenario& s, const std::string& kind, const Fields& fields, const std::map<std::string, double>& totals,
                int line = 0, size_t every = 10) {
  const std::vector<Step> steps = s.rank().steps;
  for (size_t end = every; end <= steps.size(); end += every) {
    Fields all = fields;
    all["span_ns"] = static_cast<double>(steps[end - 1].end_ns() - steps[end - every].start_ns);
    for (const auto& [name, value] : totals) all[name] = value * static_cast<double>(every);
    s.note(kind, all, line).rank().notes.back().time_ns = steps[end - 1].end_ns();
  }
  return s;
}

Scenario& hidden(Scenario& s, const std::string& cause, double calls, double time_ms, int line = 0) {
  return spans(s, "hidden-cost", {{"cause", cause}}, {{"calls", calls}, {"time_ns", time_ms * 1e6}}, line);
}

Scenario even_steps(const std::string& device, const Milliseconds& phases, int count = 100) {
  return Scenario(device).steps(count, phases);
}

Scenario with_switch(Scenario s, const std::string& name) { return s.note("switch", {{"name", name}, {"on", 1.0}}, 7); }

TEST(GcPauses, NamesTheCallAndItsGain) {
  Scenario s = even_steps("cpu", {{kForward, 10}, {kOther, 90}});
  EXPECT_THAT(hidden(s, "forced-gc", 1, 90, 24).problems(), ElementsAre("gc-pauses"));
  EXPECT_EQ(line_of(s.first()), 24);
  EXPECT_NEAR(*s.first().expected_speedup, 10, 0.01);
  EXPECT_NEAR(*s.first().lost_share, 0.9, 0.001);
  EXPECT_THAT(s.first().evidence, HasSubstr("once a step, for 90.0 ms"));
}

TEST(GcPauses, CostsNothingBehindABusyGpu) {
  Scenario s = even_steps("cuda", {{kForward, 10}, {kOther, 90}}).busy(0.99);
  EXPECT_THAT(hidden(s, "forced-gc", 1, 90, 24).problems(), IsEmpty());
}

TEST(GcPauses, TheLastSpanStandsForTheOneUnderWay) {
  Scenario s = even_steps("cpu", {{kForward, 10}, {kOther, 90}}, 49);
  EXPECT_NEAR(*hidden(s, "forced-gc", 1, 90).first().expected_speedup, 10, 0.01);
}

TEST(GcPauses, OneCallAndCallsOutsideTheStepsDoNotCount) {
  Scenario once = even_steps("cpu", {{kForward, 10}});
  spans(once, "hidden-cost", {{"cause", "automatic-gc"}}, {{"calls", 1}, {"time_ns", 5e6}}, 3, 100);
  EXPECT_THAT(once.findings(), IsEmpty());
  Scenario between = even_steps("cpu", {{kForward, 10}});
  EXPECT_THAT(hidden(between, "forced-gc", 0.1, 5).findings(), IsEmpty());
}

TEST(GcPauses, AutomaticOnesPointAtTheLargeHeap) {
  Scenario s = even_steps("cpu", {{kForward, 10}, {kOther, 30}});
  EXPECT_EQ(line_of(hidden(s, "automatic-gc", 20, 30, 23).first()), 23);
  EXPECT_EQ(line_of(s.note("heap", {{"objects", 599'200.0}}, 17).first()), 17);
  EXPECT_THAT(s.first().evidence, AllOf(HasSubstr("about 600,000"), HasSubstr("train.py:23")));
}

TEST(CacheFlush, CostsOnlyTheTimeInWhichTheGpuIdles) {
  for (const char* device : {"cuda", "mps"}) {
    Scenario s = even_steps(device, {{kForward, 5}, {kBackward, 4}, {kOther, 12}}).busy(11.0 / 21);
    EXPECT_THAT(hidden(s, "cache-flush", 1, 12, 25).problems(), ElementsAre("cache-flush"));
    EXPECT_EQ(line_of(s.first()), 25);
    EXPECT_NEAR(*s.first().expected_speedup, 21.0 / 11, 0.01);
    EXPECT_THAT(s.busy(0.97).problems(), IsEmpty());
  }
}

TEST(DebugMode, EstimatesAnomalyDetectionFromItsStacks) {
  Scenario s = with_switch(even_steps("cpu", {{kForward, 12}, {kBackward, 8}}), "anomaly");
  EXPECT_EQ(s.first().severity, Severity::info) << "its cost is too small to have been noted";
  EXPECT_THAT(hidden(s, "anomaly-stack", 100, 8).problems(), ElementsAre("debug-mode"));
  EXPECT_EQ(line_of(s.first()), 7);
  EXPECT_GT(*s.first().expected_speedup, 20.0 / 12);
}

TEST(DebugMode, ASwitchThatIsOnForAFewStepsIsSound) {
  Scenario s = with_switch(even_steps("cpu", {{kForward, 10}}), "torch-profiler");
  EXPECT_THAT(s.problems(), ElementsAre("debug-mode"));
  EXPECT_FALSE(s.first().expected_speedup);
  EXPECT_THAT(s.note("switch", {{"name", "torch-profiler"}, {"on", 0.0}}, 0, 20).findings(), IsEmpty());
}

TEST(DebugMode, ATracerMattersOnlyWherePythonDoes) {
  Scenario s = with_switch(even_steps("cpu", {{kForward, 10}}), "python-tracer");
  s.rank().stacks.push_back({.phase = kForward, .in_pytorch = true, .python_ns = ms(50), .native_ns = ms(950)});
  EXPECT_EQ(s.first().severity, Severity::info);
}

TEST(DebugMode, BlockingLaunchesCostTheOverlapOnCudaAlone) {
  const Scenario s = with_switch(even_steps("cuda", {{kForward, 10}}).busy(0.6), "CUDA_LAUNCH_BLOCKING");
  EXPECT_THAT(s.problems(), ElementsAre("debug-mode"));
  EXPECT_NEAR(*s.first().expected_speedup, 1 / 0.6, 0.01);
  EXPECT_THAT(with_switch(even_steps("cpu", {{kForward, 10}}), "CUDA_LAUNCH_BLOCKING").findings(), IsEmpty());
}

// The training thread has a core for 4 ms of each 10.
Scenario crowded(double threads, double cores, double others_ms = 6) {
  Scenario s = even_steps("cpu", {{kForward, 10}});
  return spans(s, "cpu-use", {{"threads", threads}, {"cores", cores}},
               {{"training_thread_ns", 4e6}, {"other_threads_ns", others_ms * 1e6}, {"training_queued_ns", 6e6}}, 14);
}

TEST(ThreadContention, NeedsMoreThreadsThanCoresAndThatTheyWork) {
  const Scenario s = crowded(8, 2);
  EXPECT_THAT(s.problems(), ElementsAre("thread-contention"));
  EXPECT_EQ(line_of(s.first()), 14);
  EXPECT_THAT(s.first().advice, HasSubstr("set_num_threads(2)"));
  EXPECT_FALSE(s.first().expected_speedup);
  EXPECT_THAT(crowded(2, 2).findings(), IsEmpty()) << "another program has the cores";
  EXPECT_THAT(crowded(8, 2, 0).findings(), IsEmpty());
}

TEST(ThreadContention, CountsAContainersQuotaAndTheOtherRanks) {
  EXPECT_THAT(crowded(64, 64).first().advice, HasSubstr("set_num_threads(16)"));
  Scenario s = crowded(16, 16);
  s.run.ranks.push_back(s.rank());
  s.rank().rank = 1;
  EXPECT_THAT(s.first().advice, HasSubstr("set_num_threads(8)"));
  s.rank().host = "other";
  EXPECT_THAT(s.findings(), IsEmpty());
}

// Each of `phases` grows from 10 ms to 50 ms.
Scenario growing(std::initializer_list<Phase> phases, bool new_shapes = false) {
  return Scenario("cpu").steps(200, {{kForward, 10}, {kBackward, 10}, {Phase::optimizer, 1}}, [=](Step& step, int i) {
    for (const Phase phase : phases) step.phase_ns[phase] = ms(10 + i / 5.0);
    if (new_shapes) step.shape = static_cast<uint32_t>(1 + i / 10);
  });
}

TEST(SlowingDown, NamesTheHooksThatPileUp) {
  const Fields hooks = {{"hooks", 4.0}, {"steps", 4.0}};
  const Scenario s = growing({kForward}).note("kept-hooks", hooks, 19);
  EXPECT_THAT(s.problems(), ElementsAre("slowing-down"));
  EXPECT_EQ(line_of(s.first()), 19);
  EXPECT_NEAR(*s.first().expected_speedup, 41.0 / 21, 0.1);
  EXPECT_THAT(growing({kForward, kBackward}).note("kept-hooks", hooks, 19).problems(), ElementsAre("slowing-down"));
  EXPECT_THAT(growing({}).note("kept-hooks", hooks, 19).findings(), IsEmpty());
}

TEST(SlowingDown, GuessesAtAnUnknownCause) {
  const Finding finding = growing({kBackward}).site(21, kBackward, "backward", 1, 30).first();
  EXPECT_EQ(line_of(finding), 21);
  EXPECT_THAT(finding.advice, AllOf(HasSubstr("probably"), HasSubstr("Detach")));
}

TEST(SlowingDown, MoreWorkOrOneJumpIsSound) {
  EXPECT_THAT(growing({kForward}, true).findings(), IsEmpty()) << "the inputs grow";
  EXPECT_THAT(growing({kForward, kBackward}).findings(), IsEmpty()) << "episodes grow, or the machine slows";
  EXPECT_THAT(growing({kBackward, Phase::optimizer}).findings(), IsEmpty()) << "layers are unfrozen";
  EXPECT_THAT(
      even_steps("cpu", {{kForward, 10}, {kBackward, 10}}).steps(100, {{kForward, 10}, {kBackward, 50}}).findings(),
      IsEmpty());
}

// A step takes 1 s for a new shape and 10 ms for a known one.
Scenario searching(int steps, int shapes) {
  return Scenario("cuda")
      .steps(steps, {{kForward, 10}},
             [=](Step& step, int i) {
               step.shape = static_cast<uint32_t>(1 + i % shapes);
               if (i < shapes) step.phase_ns[kForward] = kSecond;
             })
      .busy(0.3);
}

TEST(CudnnSearch, IsMeasuredIfAShapeComesAgainAndGuessedIfNot) {
  const Scenario measured = with_switch(searching(12, 10), "cudnn-benchmark");
  EXPECT_THAT(measured.problems(), ElementsAre("shape-churn"));
  EXPECT_EQ(line_of(measured.first()), 7);
  EXPECT_NEAR(*measured.first().expected_speedup, 37, 1);
  const Finding guessed = with_switch(searching(8, 10), "cudnn-benchmark").first();
  EXPECT_THAT(guessed.evidence, HasSubstr("the search probably takes"));
  EXPECT_FALSE(guessed.expected_speedup);
}

TEST(CudnnSearch, NeedsTheSwitchAndShapesThatKeepChanging) {
  EXPECT_THAT(searching(12, 10).problems(), Not(testing::Contains("shape-churn")));
  EXPECT_THAT(with_switch(searching(100, 3), "cudnn-benchmark").problems(), Not(testing::Contains("shape-churn")));
}

// Two workers on two cores, each of which takes 80 ms for a batch.
Scenario fed_by_workers(double computing_ms, double queued_ms) {
  Scenario s = even_steps("cpu", {{kData, 39}, {kForward, 1}});
  s.run.info.cpu_cores = 2;
  s.note("loader", {{"training", 1.0}, {"num_workers", 2.0}, {"persistent_workers", 1.0}}, 9);
  return spans(s, "cpu-use", {{"threads", 1.0}},
               {{"training_thread_ns", 1e6},
                {"other_threads_ns", 0},
                {"workers_ns", computing_ms * 1e6},
                {"workers_queued_ns", queued_ms * 1e6}});
}

TEST(WaitingWorkers, MayOutnumberTheCores) {
  const Finding waiting = fed_by_workers(2, 0).first();
  EXPECT_THAT(waiting.advice, HasSubstr("num_workers=8"));
  EXPECT_NEAR(*waiting.expected_speedup, 4, 0.01);
  EXPECT_THAT(fed_by_workers(78, 0).first().advice, HasSubstr("more would not help"));
  EXPECT_THAT(fed_by_workers(15, 60).first().advice, HasSubstr("more would not help")) << "they wait for a core";
}

// An evaluation of two batches after every 20 steps.
Scenario validating(double first_batch_ms, double second_batch_ms) {
  Scenario s("cpu");
  s.steps(200, {{kForward, 10}}, [=](Step& step, int i) {
    if (i % 20 == 19) step.phase_ns[Phase::evaluation] = ms(first_batch_ms + second_batch_ms);
  });
  const Fields loader = {{"id", 5.0},
                         {"training", 0.0},
                         {"num_workers", 1.0},
                         {"persistent_workers", 0.0},
                         {"length", 2.0},
                         {"passes", 10.0},
                         {"restart_ns", first_batch_ms * 1e7}};
  return s.note("loader", loader, 33).note("loader-line", {{"id", 5.0}, {"part", "constructor"}}, 23);
}

TEST(ForkedWorkers, RestartOnlyIfAFirstBatchTakesLongerThanTheNext) {
  const Scenario s = validating(300, 2);
  EXPECT_THAT(s.problems(), ElementsAre("worker-restart"));
  EXPECT_EQ(line_of(s.first()), 23);
  EXPECT_NEAR(*s.first().expected_speedup, 5020.0 / 2320, 0.15);
  EXPECT_THAT(validating(300, 300).problems(), Not(testing::Contains("worker-restart")));
}

}  // namespace
}  // namespace torchpulse
