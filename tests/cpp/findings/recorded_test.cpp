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

TEST(Recorded, EachFaultOfTheScoreboardHasItsCauseAndLine) {
  for (const auto& [name, id, line] : {std::tuple("attention_by_hand", "slow-kernels", 19),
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

TEST(Recorded, CudaHabitsAreNoFaultOnCuda) {
  EXPECT_THAT(recorded("cuda_habits").problems(), ElementsAre("launch-bound"));
}

}  // namespace
}  // namespace torchpulse
