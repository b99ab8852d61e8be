#include "findings/scenario.h"

namespace torchpulse {
namespace {

using testing::UnorderedElementsAre;

Scenario reads(int count, double wait_ms, double idle_ms, double host_ms) {
  Scenario s("cuda");
  return s.steps(100, {{kSync, wait_ms}, {kForward, host_ms}, {kOther, idle_ms}}, [=](Step& step, int) {
    step.waits = static_cast<uint32_t>(count);
    step.sync_idle_ns = ms(idle_ms);
  });
}

TEST(SyncBound, BlamesTheManyReadsAndNotTheLongWait) {
  Scenario s = reads(1001, 28, 4, 4).busy(2.0 / 3).site(20, kSync, "item", 1, 20).site(25, kSync, "bool", 1000, 8, 4);
  EXPECT_THAT(s.problems(), ElementsAre("sync-bound"));
  EXPECT_EQ(line_of(s.first()), 25);
  EXPECT_NEAR(*s.first().expected_speedup, 1.5, 0.01);
  EXPECT_THAT(s.first().evidence, HasSubstr("1,000 times a step"));
}

TEST(SyncBound, AWaitForABusyGpuIsNoWaste) { EXPECT_THAT(reads(1, 90, 0.2, 10).busy(0.8).findings(), IsEmpty()); }

TEST(SyncBound, IsNotBlamedForSlowCodeThatFollowsAQuickRead) {
  EXPECT_THAT(reads(1, 0.02, 5, 5).busy(0.1).problems(), ElementsAre("launch-bound"));
}

TEST(SyncBound, ReadsThatAreSlowerThanUsualAreNotTakenForLaunching) {
  EXPECT_THAT(reads(1000, 40, 5, 50).busy(0.1).problems(), UnorderedElementsAre("launch-bound", "sync-bound"));
  EXPECT_THAT(reads(1000, 75, 5, 20).busy(0.3).problems(), ElementsAre("sync-bound"));
}

TEST(SyncBound, MeansNothingOnACpu) {
  Scenario s = reads(1000, 28, 4, 4);
  s.rank().device = {.available = "cpu"};
  EXPECT_THAT(s.findings(), IsEmpty());
}

Scenario small_steps(const std::string& device, double parameters, int64_t bytes) {
  Scenario s(device);
  s.steps(1000, {{kForward, 0.5}, {kBackward, 0.8}}).busy(0.14).note("optimizer", {{"class", "Adam"}, {"fused", 0.0}});
  s.note("model", {{"parameters", parameters}, {"dtype", "float32"}, {"compiled", 0.0}, {"has_conv", 0.0}});
  return s.memory([=](MemorySample& sample, int64_t) { sample.allocated_bytes = bytes; });
}

TEST(LaunchBound, AdvisesALargerBatchOrTheCpu) {
  Scenario s = small_steps("cuda", 3e6, 200 * kMiB).note("loader", {{"training", 1.0}, {"batch_size", 32.0}});
  EXPECT_THAT(s.problems(), ElementsAre("launch-bound"));
  EXPECT_THAT(s.first().advice, AllOf(HasSubstr("from 32"), HasSubstr("fused=True"), HasSubstr("torch.compile")));
  EXPECT_THAT(small_steps("mps", 900, kMiB).first().advice, HasSubstr("the CPU is probably faster"));
  EXPECT_THAT(small_steps("mps", 900, kMiB).busy(0.9).first().advice, HasSubstr("the CPU is probably faster"));
}

TEST(LaunchBound, ComesBeforeTheReadsThatAMoveToTheCpuCuresToo) {
  const auto with_tensors_of = [](int64_t bytes) {
    Scenario s("mps");
    s.steps(1000, {{kSync, 0.6}, {kOther, 0.4}}, [](Step& step, int) { step.waits = 2; }).busy(0.1);
    return s.memory([=](MemorySample& sample, int64_t) { sample.allocated_bytes = bytes; }).problems();
  };
  EXPECT_THAT(with_tensors_of(kMiB), ElementsAre("launch-bound", "sync-bound"));
  EXPECT_THAT(with_tensors_of(kGiB), ElementsAre("sync-bound"));
}

TEST(LaunchBound, IsNotWhatHoldsUpTheReplaysOfAGraph) {
  Scenario s = small_steps("cuda", 3e6, 200 * kMiB);
  const double step_ms = static_cast<double>(s.rank().steps.back().duration_ns()) / 1e6;
  EXPECT_THAT(Scenario(s).site(9, kForward, "replay", 1, 0.1 * step_ms).problems(), ElementsAre("launch-bound"));
  EXPECT_THAT(s.site(9, kForward, "replay", 1, 0.7 * step_ms).problems(), IsEmpty());
}

TEST(LaunchBound, UnderAccumulationGivesTheSizeOfOneBatch) {
  Scenario s = small_steps("cuda", 3e6, 200 * kMiB).site(9, kBackward, "backward", 4, 0.8);
  EXPECT_THAT(s.first().advice, HasSubstr("Raise the batch size:"));
  s.note("loader", {{"training", 1.0}, {"batch_size", 8.0}});
  EXPECT_THAT(s.first().advice, HasSubstr("batch_size from 8 and accumulate fewer batches"));
  EXPECT_THAT(s.framework("trainer").first().advice,
              HasSubstr("per_device_train_batch_size from 8 and lower gradient_accumulation_steps"));
}

TEST(LaunchBound, QuotesOnlyABatchSizeThatTheUserSet) {
  Scenario s = small_steps("cuda", 3e6, 200 * kMiB);
  for (Step& step : s.rank().steps) step.samples = 131'072;
  EXPECT_THAT(s.first().evidence + s.first().advice, Not(HasSubstr("131")));
  s.run.info.command = {"train.py", "--batch-size", "131072"};
  EXPECT_THAT(s.first().advice, HasSubstr("from 131,072"));
}

TEST(LaunchBound, IsNotSaidOfAFewLongCalls) {
  const auto with_kernels = [](int64_t count) {
    Scenario s("cuda");
    s.steps(100, {{kForward, 100}}).busy(0.1);
    s.rank().windows.push_back({.start_ns = ms(5000),
                                .end_ns = ms(5400),
                                .first_step = 50,
                                .steps = 4,
                                .kernel_count = 4 * count,
                                .busy_ns = ms(40)});
    return analyze(s.run);
  };
  EXPECT_EQ(with_kernels(5000).findings.at(0).id, "launch-bound");
  EXPECT_THAT(with_kernels(20).findings, IsEmpty());
  EXPECT_THAT(with_kernels(20).verdict, HasSubstr("90% of a step is unexplained"));
}

TEST(LaunchBound, SeveralPassesOverOneBatchAreNoAccumulation) {
  Scenario s = small_steps("cuda", 3e6, 200 * kMiB).site(9, kBackward, "backward", 3, 0.8);
  s.note("loader", {{"training", 1.0}, {"batch_size", 32.0}});
  EXPECT_THAT(s.first().advice, HasSubstr("batch_size from 32:"));
}

TEST(LaunchBound, DoesNotTakeAModelOfUnknownSizeForATinyOne) {
  Scenario s = small_steps("cuda", 900, 70 * kMiB);
  EXPECT_THAT(s.first().advice, HasSubstr("the CPU is probably faster"));
  s.rank().notes.back().fields.erase("parameters");
  EXPECT_THAT(s.first().advice, Not(HasSubstr("the CPU is probably faster")));
}

TEST(PaddingWaste, NeedsABusyGpuAndMuchPadding) {
  const auto padded = [](double longest, double busy, double tokens = 512, double width = 512) {
    Scenario s("cuda");
    s.steps(100, {{kForward, 80}}).busy(busy);
    for (int step = 0; step < 3; ++step)
      s.note("padding", {{"rows", 8.0}, {"width", width}, {"tokens", tokens}, {"longest", longest}}, 7, step);
    return s;
  };
  EXPECT_THAT(padded(90, 0.95).problems(), ElementsAre("padding-waste"));
  EXPECT_THAT(padded(90, 0.95).first().evidence, AllOf(HasSubstr("512 tokens"), HasSubstr("88%")));
  Scenario packing = padded(90, 0.95);
  packing.rank().notes.back().fields["packed"] = 1.0;
  EXPECT_THAT(packing.problems(), IsEmpty());
  EXPECT_THAT(padded(90, 0.95).first().advice, HasSubstr("its own longest text"));
  EXPECT_NEAR(padded(90, 0.95).first().expected_speedup.value_or(0), 1 / (1 - 0.95 * 0.75), 0.1);
  EXPECT_THAT(padded(400, 0.95).first().advice, HasSubstr("texts of like length"));
  EXPECT_THAT(padded(20, 0.95, 100, 96).first().advice, HasSubstr("pad_to_multiple_of=8"));
  EXPECT_THAT(padded(400, 0.95, 2800).findings(), IsEmpty());
  EXPECT_THAT(padded(90, 0.3).findings(), IsEmpty());
}

TEST(Tokens, OfASortedDatasetFollowTheWidthOfItsBatches) {
  const auto per_sample = [](const std::string& later_shape) {
    Scenario s("cuda");
    s.steps(100, {{kForward, 80}}, [](Step& step, int i) { step.shape = i < 50 ? 1 : 2; });
    s.note("shape", {{"id", 1.0}, {"text", "8x10, 8x10"}}).note("shape", {{"id", 2.0}, {"text", later_shape}});
    s.note("padding", {{"rows", 8.0}, {"width", 10.0}, {"tokens", 72.0}});
    return analyze(s.run).tokens.value_or(Tokens()).per_sample;
  };
  EXPECT_EQ(per_sample("8x50, 8x50"), 27);
  EXPECT_EQ(per_sample("8x12, 8x12"), 9);
}

TEST(UnknownDevice, GetsNoAdviceThatIsMeantForTheCpuOrAKnownGpu) {
  Scenario s = small_steps("xpu", 3e6, 200 * kMiB);
  s.run.info.gpu_names = {"NVIDIA H100"};
  EXPECT_THAT(s.findings(), IsEmpty());
}

TEST(LaunchBound, DoesNotAdviseWhatARecipeHasSettled) {
  Scenario s = small_steps("cuda", 3e6, 200 * kMiB);
  s.run.info.settings = {{"fused_optimizer", "true"}, {"compile", "default"}};
  EXPECT_THAT(s.first().advice, AllOf(HasSubstr("batch size"), Not(HasSubstr("fused")), Not(HasSubstr("compile"))));
}

TEST(LaunchBound, AdviceFitsTheMacAndItsRelease) {
  Scenario s = small_steps("mps", 3e6, 200 * kMiB);
  EXPECT_THAT(s.first().advice, AllOf(HasSubstr("fused=True"), Not(HasSubstr("compile"))));
  s.rank().torch_version = "2.4.1";
  EXPECT_THAT(s.first().advice, Not(HasSubstr("fused")));
}

TEST(LaunchBound, NeedsAGpuThatIsSeenToIdle) {
  EXPECT_THAT(small_steps("cuda", 3e6, kGiB).busy(0.6).findings(), IsEmpty());
  Scenario large_activations = small_steps("mps", 900, kMiB).busy(0.9);
  large_activations.rank().memory.back().reserved_bytes = kGiB;
  EXPECT_THAT(large_activations.findings(), IsEmpty());
  EXPECT_THAT(small_steps("cpu", 900, 0).findings(), IsEmpty());
  EXPECT_THAT(Scenario("cuda").steps(1000, {{kForward, 1}}).findings(), IsEmpty());
}

TEST(SlowLine, NamesALineOfTheScriptThatKeepsTheGpuWaiting) {
  Scenario s("cuda");
  s.steps(100, {{kOther, 30}, {kForward, 10}}).busy(0.2).site(17, kOther, "sampled", 0.5, 30).note("model", {});
  EXPECT_EQ(line_of(s.first()), 17);
  EXPECT_NEAR(*s.first().expected_speedup, 4, 0.01);
}

TEST(SlowLine, GivesWayToAFallbackOnItsLine) {
  const auto with_fallback = [](int line, double calls) {
    Scenario s("mps");
    s.steps(100, {{kOther, 30}, {kForward, 10}}).busy(0.2).site(17, kOther, "sampled", 0.5, 30).note("model", {});
    return s.note("cpu-fallback", {{"op", "aten::mode"}, {"calls", calls}, {"steps", 4.0}}, line).problems();
  };
  EXPECT_THAT(with_fallback(17, 256), ElementsAre("cpu-fallback"));
  EXPECT_THAT(with_fallback(30, 4), ElementsAre("slow-line", "cpu-fallback"));
  EXPECT_THAT(with_fallback(17, 1), ElementsAre("slow-line"));
}

Scenario float32(const std::string& device, Fields extra = {}) {
  extra.insert({{"parameters", 6e7}, {"dtype", "float32"}});
  Scenario s(device);
  return s.steps(60, {{kForward, 145}}).busy(0.99).note("model", extra, 13);
}

TEST(FullPrecision, NamesEachFrameworksOption) {
  EXPECT_THAT(float32("cuda").problems(), ElementsAre("full-precision"));
  EXPECT_THAT(float32("cuda").first().advice, HasSubstr("torch.autocast(\"cuda\", dtype=torch.bfloat16)"));
  EXPECT_THAT(float32("cuda").framework("trainer").first().advice, HasSubstr("bf16=True"));
  EXPECT_THAT(float32("cuda").framework("lightning").first().advice, HasSubstr("precision=\"bf16-mixed\""));
  EXPECT_THAT(float32("cuda").framework("accelerate").first().advice, HasSubstr("mixed_precision=\"bf16\""));
}

TEST(FullPrecision, IsNotSilencedByASettingThatWasLeftOut) {
  Scenario s = float32("cuda");
  s.run.info.settings["precision"] = "fp16";
  s.note("setting", {{"name", "precision"}, {"value", "fp16"}, {"used", 0.0}, {"reason", "it has gradient hooks"}});
  EXPECT_THAT(s.problems(), ElementsAre("full-precision"));
  s.note("setting", {{"name", "precision"}, {"value", "fp16"}, {"used", 1.0}});
  EXPECT_THAT(s.problems(), IsEmpty());
}

TEST(FullPrecision, FitsTheCard) {
  Scenario s = float32("cuda");
  s.rank().device.capability = "7.5";
  EXPECT_THAT(s.first().advice, AllOf(HasSubstr("torch.float16"), HasSubstr("GradScaler")));
  s.rank().device.capability = "6.1";
  EXPECT_THAT(s.findings(), IsEmpty());
}

TEST(FullPrecision, PromisesNothingOnAMac) {
  Scenario s = float32("mps");
  EXPECT_EQ(s.first().severity, Severity::info);
  EXPECT_EQ(s.first().expected_speedup, std::nullopt);
  s.rank().torch_version = "2.5.1";
  EXPECT_THAT(s.findings(), IsEmpty());
}

TEST(FullPrecision, IsSilentUnderAutocastOrWhenTheGpuIsNotTheLimit) {
  EXPECT_THAT(float32("cuda", {{"autocast", "bfloat16"}}).findings(), IsEmpty());
  EXPECT_THAT(float32("cuda").busy(0.6).findings(), IsEmpty());
  EXPECT_THAT(float32("cpu").findings(), IsEmpty());
  Scenario tuned = float32("cuda");
  tuned.run.info.settings["precision"] = "bf16";
  EXPECT_THAT(tuned.findings(), IsEmpty());
}

Scenario compilations(const std::vector<int>& steps) {
  Scenario s("cpu");
  s.steps(100, {{kForward, 50}});
  for (const int step : steps)
    s.note("compile", {{"duration_ns", 5e8}, {"reason", "size mismatch at index 1"}}, 9, step);
  return s;
}

TEST(Recompiles, GivesTheReason) {
  const Scenario s = compilations({0, 3, 9, 20, 44});
  EXPECT_THAT(s.problems(), ElementsAre("recompiles"));
  EXPECT_THAT(s.first().evidence, AllOf(HasSubstr("in 4 steps"), HasSubstr("size mismatch")));
  EXPECT_THAT(s.first().advice, HasSubstr("dynamic=True"));
}

TEST(Recompiles, GraphBreaksOneDynamicSizeAndEvaluationAreUsual) {
  EXPECT_THAT(compilations({0, 0, 0, 0, 1, 1, 50, 50}).findings(), IsEmpty());
}

TEST(Recompiles, EachFunctionsFirstCompilationIsUsual) {
  Scenario s = compilations({0});
  for (const int step : {3, 9, 20, 44}) s.note("compile", {{"duration_ns", 1e10}}, 100 + step, step);
  EXPECT_THAT(s.findings(), IsEmpty());
}

Scenario changing_shapes(const std::string& device, int shapes, double extra_ms) {
  Scenario s(device);
  return s.steps(400, {{kForward, 20}}, [=](Step& step, int i) {
    step.shape = static_cast<uint32_t>(i % shapes + 1);
    if (i < shapes) step.phase_ns[kForward] += ms(extra_ms);
  });
}

TEST(ShapeChurn, FiresOnMpsOrWhereNewShapesAreSlower) {
  EXPECT_THAT(changing_shapes("mps", 200, 0).problems(), ElementsAre("shape-churn"));
  EXPECT_THAT(changing_shapes("cuda", 200, 80).problems(), ElementsAre("shape-churn"));
  EXPECT_THAT(changing_shapes("cuda", 200, 0).findings(), IsEmpty());
  EXPECT_THAT(changing_shapes("mps", 8, 80).findings(), IsEmpty());
}

TEST(ShapeChurn, TimeForNewShapesIsNotTakenForLaunching) {
  for (const char* device : {"mps", "cuda"})
    EXPECT_EQ(changing_shapes(device, 200, 200).busy(0.05).first().id, "shape-churn");
}

TEST(ShapeChurn, GuessesWhyAMacsGpuIdlesIfNoShapeComesAgain) {
  const auto always_new = [](const std::string& device, double busy) {
    const auto number = [](Step& step, int i) { step.shape = static_cast<uint32_t>(i + 1); };
    return Scenario(device).steps(60, {{kForward, 20}, {kBackward, 30}}, number).busy(busy);
  };
  EXPECT_THAT(always_new("mps", 0.1).problems(), ElementsAre("shape-churn"));
  EXPECT_THAT(always_new("mps", 0.1).first().evidence, HasSubstr("probably why the GPU works only 10%"));
  EXPECT_FALSE(always_new("mps", 0.1).first().expected_speedup);
  EXPECT_THAT(always_new("mps", 0.98).problems(), IsEmpty());
  EXPECT_THAT(always_new("cuda", 0.1).problems(), ElementsAre("launch-bound"));
}

}  // namespace
}  // namespace torchpulse
