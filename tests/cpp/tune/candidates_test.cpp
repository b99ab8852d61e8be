#include "tune/candidates.h"

#include <gmock/gmock.h>

#include "tune/plain_code.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

using testing::ElementsAre;

Measurement convolutional_run(const std::string& device, const std::string& torch, const std::string& capability = "") {
  Measurement run{.outcome = Outcome::measured, .steps = 10, .timed_s = 1, .losses = {1.0}};
  run.facts = {.device = {.type = device, .capability = capability},
               .torch_version = torch,
               .cores = 16,
               .has_model = true,
               .has_convolutions = true,
               .float32 = true};
  run.summary.phases[Phase::backward] = 0.5;
  return run;
}

std::vector<std::string> offered(const Measurement& run) {
  std::vector<std::string> changes;
  for (const Candidate& candidate : candidates(run, {}, {})) changes.push_back(settings_text(candidate.change));
  return changes;
}

TEST(Candidates, AMacGetsOnlyWhatItsReleaseDoesWell) {
  EXPECT_THAT(offered(convolutional_run("mps", "2.4.1")), ElementsAre());
  EXPECT_THAT(offered(convolutional_run("mps", "2.5.1")), ElementsAre("precision=fp16"));
  EXPECT_THAT(offered(convolutional_run("mps", "2.14.0")), ElementsAre("precision=bf16", "precision=fp16"));
  EXPECT_THAT(offered(convolutional_run("mps", "2.15.0")),
              ElementsAre("precision=bf16", "precision=fp16", "channels_last", "compile=default"));
}

TEST(Candidates, CudaPrecisionFollowsTheChip) {
  EXPECT_THAT(offered(convolutional_run("cuda", "2.11.0", "7.5")),
              ElementsAre("precision=fp16", "channels_last", "compile=default", "cudnn_benchmark"));
  EXPECT_THAT(offered(convolutional_run("cuda", "2.11.0", "10.0")),
              ElementsAre("precision=bf16", "channels_last", "compile=default", "cudnn_benchmark", "precision=tf32"));
}

TEST(Candidates, NothingChangesTheArithmeticWithoutALossToCheck) {
  Measurement run = convolutional_run("cuda", "2.11.0", "9.0");
  run.losses = {{}, {}};
  EXPECT_THAT(offered(run), ElementsAre());
}

TEST(Candidates, AStarvedLoopGetsWorkersFirstUnlessTheyAreUnsafe) {
  Measurement run = convolutional_run("cuda", "2.11.0", "9.0");
  run.summary.phases[Phase::data] = 0.84;
  run.facts.loader = LoaderFacts{.batches = 150};
  EXPECT_THAT(offered(run), ElementsAre("num_workers=12, persistent_workers, pin_memory"));
  run.facts.loader->hazard = "it is iterable";
  EXPECT_THAT(offered(run), ElementsAre());
}

TEST(Candidates, WorkersThatCannotKeepUpAreMultipliedInOneTrial) {
  Measurement run = convolutional_run("cuda", "2.11.0", "9.0");
  run.summary.phases[Phase::data] = 0.6;
  run.facts.loader = LoaderFacts{.workers = 2, .persistent = true, .pinned = true};
  EXPECT_EQ(offered(run).front(), "num_workers=10");
}

TEST(Candidates, HabitsComeInTheOrderOfWhatTheFindingsExpect) {
  Measurement run = convolutional_run("cuda", "2.11.0", "9.0");
  run.losses = {};
  run.facts.habits = {.collections = 1, .flushes = 0.1, .detects_anomalies = true, .sets_threads = true};
  run.facts.cudnn_benchmark = true;
  run.facts.threads = 64;
  run.facts.findings = {{"gc-pauses", 2}, {"debug-mode", 4}, {"shape-churn", 9}, {"thread-contention", 3}};
  EXPECT_THAT(offered(run), ElementsAre("cudnn_benchmark=false", "detect_anomaly=false", "max_threads=1",
                                        "gc_collect=false", "empty_cache=false"));
  EXPECT_TRUE(candidates(run, {}, {}).back().needs_start);
}

TEST(Candidates, ATinyLoopOnAGpuIsOfferedTheCpu) {
  Measurement run{.steps = 1000, .timed_s = 0.3, .facts = {.device = {.type = "cuda"}}};
  EXPECT_THAT(offered(run), ElementsAre("device=cpu"));
}

TEST(PlainCode, NamesTheFrameworksOwnOptions) {
  const Recipe recipe{.settings = {{"precision", std::string("bf16")}, {"num_workers", int64_t{4}}}};
  EXPECT_THAT(plain_code(recipe, {.framework = "trainer"}),
              ElementsAre("args = TrainingArguments(..., bf16=True, dataloader_num_workers=4)"));
  EXPECT_THAT(
      plain_code(recipe, {.framework = "lightning"}),
      ElementsAre(R"(trainer = Trainer(..., precision="bf16-mixed"))", "loader = DataLoader(..., num_workers=4)"));
  EXPECT_THAT(plain_code(recipe, {.device = {.type = "mps"}}),
              testing::Contains(R"(with torch.autocast("mps", torch.bfloat16):)"));
}

TEST(PlainCode, CuresAHabitThatIsAFrameworksOption) {
  EXPECT_THAT(plain_code({.settings = {{"detect_anomaly", false}}}, {.framework = "lightning"}),
              testing::Contains("trainer = Trainer(..., detect_anomaly=False)"));
  EXPECT_THAT(plain_code({.settings = {{"empty_cache", false}}}, {.framework = "trainer"}),
              testing::Contains("args = TrainingArguments(..., torch_empty_cache_steps=None)"));
}

TEST(PlainCode, EveryValueOfEverySettingPrintsCodeUnderEveryFramework) {
  const std::set<std::string> cures = {"launch_blocking", "detect_anomaly", "gc_collect", "empty_cache"};
  for (const SettingSpec& spec : setting_specs()) {
    ASSERT_NE(spec.print, nullptr) << spec.name;
    std::vector<Value> values(spec.values.words.begin(), spec.values.words.end());
    if (values.empty())
      values.push_back(spec.values.highest > 0 ? Value(spec.values.highest) : Value(!cures.contains(spec.name)));
    for (const char* framework : {"", "accelerate", "lightning", "trainer"}) {
      std::set<std::vector<std::string>> printed;
      for (const Value& value : values) {
        const auto lines = plain_code({.settings = {{spec.name, value}}}, {.framework = framework});
        EXPECT_THAT(lines, testing::Contains(testing::Not(testing::StartsWith("#")))) << spec.name << ' ' << framework;
        printed.insert(lines);
      }
      EXPECT_EQ(printed.size(), values.size()) << spec.name << ' ' << framework;
    }
  }
}

TEST(PlainCode, SaysWhereTheRecipeSteppedAside) {
  const Recipe recipe{.settings = {{"num_workers", int64_t{4}}}};
  const SettingStatus status{"num_workers", "4", SettingState::partly, "in the loader of Val, it has a cursor"};
  EXPECT_THAT(plain_code(recipe, {}, {status}),
              ElementsAre("loader = DataLoader(..., num_workers=4)", testing::HasSubstr("it has a cursor")));
}

}  // namespace
}  // namespace torchpulse::tune
