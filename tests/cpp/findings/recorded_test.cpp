#include "base/units.h"
#include "findings/scenario.h"
#include "store/reader.h"

namespace torchpulse {
namespace {

Scenario recorded(const std::string& name) {
  Scenario s("cuda");
  s.run = load_run(fs::path(TORCHPULSE_SOURCE_DIR) / "tests/fixtures/gpu" / (name + ".db"));
  return s;
}

// With "-sensors" a run has only what a Mac has.
class OnAnH100 : public testing::TestWithParam<std::string> {
 protected:
  static Scenario example(const std::string& name) { return recorded(name + GetParam()); }
};

TEST_P(OnAnH100, EachExampleHasItsOneProblemAtItsLine) {
  struct Expected {
    std::string example, id;
    int line;
  };
  for (const Expected& expected : std::vector<Expected>{{"images", "input-bound", 32},
                                                        {"full_precision", "full-precision", 13},
                                                        {"small_batch", "launch-bound", 18},
                                                        {"chatty", "sync-bound", 25},
                                                        {"checkpoints", "checkpoint-stall", 21},
                                                        {"leak", "memory-growth", 19}}) {
    const Scenario s = example(expected.example);
    EXPECT_EQ(analyze(s.run).summary.gpu_source, GetParam().empty() ? "kernels" : "sensors");
    EXPECT_THAT(s.problems(), ElementsAre(expected.id));
    EXPECT_EQ(line_of(s.first()), expected.line) << expected.example;
  }
  EXPECT_THAT(example("polyfit").problems(), ElementsAre("launch-bound"));
  EXPECT_THAT(example("polyfit").first().advice, HasSubstr("the CPU is probably faster"));
  EXPECT_THAT(example("leak").first().evidence, AllOf(HasSubstr("128 MiB a step"), HasSubstr("`history`")));
  EXPECT_THAT(example("healthy").findings(), IsEmpty());
}

TEST_P(OnAnH100, TheExpectedGainIsThatOfTheRemedy) {
  for (const std::string name : {"images", "chatty", "checkpoints"}) {
    const Scenario slow = example(name), fixed = recorded(name + "-fixed");
    const double gain = *analyze(slow.run).summary.mean_ms / *analyze(fixed.run).summary.mean_ms;
    EXPECT_NEAR(*slow.first().expected_speedup, gain, 0.15 * gain) << name;
    EXPECT_THAT(fixed.problems(), Not(testing::Contains(slow.first().id)));
  }
}

INSTANTIATE_TEST_SUITE_P(Recorded, OnAnH100, testing::Values("", "-sensors"));

// The figures are those of the scripts' own stopwatches.
TEST(Recorded, GenerationHasItsRequestsAndPaddingItsGain) {
  for (const auto& [name, mean_ms] : {std::pair("case-generate", 1507.7), {"case-generate-tuned", 213.86}}) {
    const Requests requests = analyze(recorded(name).run).requests.value_or(Requests());
    EXPECT_EQ(requests.count, 6);
    EXPECT_EQ(requests.output_tokens, 6 * 64);
    EXPECT_EQ(requests.cache_bytes, 16 * 2 * (512 + 63) * 768 * 2);
    EXPECT_NEAR(1000 / requests.per_s.value_or(1), mean_ms, 0.01 * mean_ms);
  }
  EXPECT_THAT(recorded("case-generate").first().advice, HasSubstr("cache_implementation"));
  EXPECT_THAT(recorded("case-generate-tuned").first().advice, Not(HasSubstr("cache_implementation")));
  const Scenario padded = recorded("case-padded_trainer");
  EXPECT_THAT(padded.problems(), ElementsAre("padding-waste"));
  EXPECT_THAT(padded.first().advice, HasSubstr("DataCollatorWithPadding"));
  EXPECT_NEAR(padded.first().expected_speedup.value_or(0), 2.2, 0.5);
}

// Its loop lasted a second, and the next reading of the sensors came when the GPU was idle again.
TEST(Recorded, ReplaysThatFillTheGpuAreNotLaunchBound) {
  EXPECT_THAT(recorded("case-small_transformer-tuned").problems(), ElementsAre());
}

TEST(Recorded, EachFaultOfTheScoreboardHasItsCauseAndLine) {
  for (const auto& [name, id, line] : {std::tuple("hand_attention", "slow-kernels", 20),
                                       {"cudnn_benchmark_varying", "shape-churn", 20},
                                       {"empty_cache_each_step", "cache-flush", 26},
                                       {"loss_loop_boolean_masks", "slow-line", 26},
                                       {"small_transformer", "launch-bound", 24}}) {
    const Scenario s = recorded(std::string("case-") + name);
    EXPECT_THAT(s.problems(), ElementsAre(id));
    EXPECT_EQ(line_of(s.first()), line) << name;
  }
  EXPECT_TRUE(analyze(recorded("case-accumulate16").run).healthy);
}

// The figures beside ours are PyTorch's own, from benchmarks/gpu_account.py on the same H100.
TEST(Recorded, TheGpusTimeIsThatOfPyTorchsProfiler) {
  const Scenario s = recorded("account-trainer");
  const Report report = analyze(s.run);
  EXPECT_NEAR(*report.summary.mean_ms, 88.8, 1.5);
  EXPECT_NEAR(*report.summary.gpu_busy, 0.879, 0.03);
  EXPECT_EQ(report.gpu.lines.at(0).location->line, 40);
  EXPECT_NEAR(report.gpu.lines.at(0).share, 0.419, 0.05);
  EXPECT_TRUE(report.healthy);
  EXPECT_TRUE(analyze(recorded("account-resnet50").run).healthy);
}

TEST(Recorded, ThePythonOfACompiledBackwardPassIsNoHookOfTheScripts) {
  EXPECT_THAT(recorded("account-compiled").problems(), Not(testing::Contains("slow-line")));
}

TEST(Recorded, AGraphsKernelsCountForTheLineThatReplaysIt) {
  const Report report = analyze(recorded("case-small_graphed-kernels").run);
  EXPECT_EQ(report.gpu.lines.at(0).location->line, 33);
  EXPECT_EQ(report.gpu.lines.at(0).name, "CUDA graph");
  EXPECT_THAT(report.gpu.kernels.at(0).name, HasSubstr("FusedOptimizer"));
  EXPECT_EQ(report.gpu.flops_per_s, std::nullopt);
}

TEST(Recorded, AHostThatRunsAheadHasTheGpusSteps) {
  const Summary summary = analyze(recorded("case-hand_attention").run).summary;
  EXPECT_NEAR(*summary.mean_ms, 54.47, 0.5);
  EXPECT_GT(summary.gpu_busy, 0.99);
}

TEST(Recorded, TheMemoryOfLoraIsThatOfPyTorchsSnapshot) {
  const MemoryAccount memory = analyze(recorded("account-lora").run).memory;
  EXPECT_NEAR(*memory.note->activations_bytes, 2239 * kMiB, 20 * kMiB);
  EXPECT_NEAR(*memory.note->optimizer_bytes, 77 * kMiB, kMiB);
  EXPECT_GT(memory.note->frozen_parameters, 10 * *memory.note->trainable_parameters);
  // 25 ran, and 32 did not.
  EXPECT_THAT(*memory.largest_batch, testing::AllOf(testing::Ge(21), testing::Le(25)));
}

TEST(Recorded, EachShortageOfMemoryGetsItsOwnRemedy) {
  const Scenario validation = recorded("case-oom_in_validation");
  EXPECT_THAT(validation.problems(), ElementsAre("out-of-memory", "graph-kept"));
  EXPECT_THAT(validation.first().advice, AllOf(HasSubstr("no_grad"), Not(HasSubstr("batch"))));
  EXPECT_THAT(validation.first().evidence, HasSubstr("of the 6.00 GiB"));

  const Scenario too_big = recorded("case-too_big");
  EXPECT_THAT(too_big.first().evidence, HasSubstr("6.70 GiB of activations"));
  EXPECT_THAT(too_big.first().advice, AllOf(HasSubstr("from 256 to"), HasSubstr("tune --fit")));

  const Scenario pieces = recorded("case-oom_fragmentation");
  EXPECT_THAT(pieces.problems(), ElementsAre("fragmentation", "memory-growth"));
  EXPECT_THAT(pieces.first().advice, HasSubstr("expandable_segments"));
}

TEST(Recorded, CudaHabitsAreNoFaultOnCuda) {
  EXPECT_THAT(recorded("cuda_habits").problems(), ElementsAre("launch-bound"));
}

}  // namespace
}  // namespace torchpulse
