// Memory that no tensor holds, and the remedy that an account of the memory calls for.
#include "findings/scenario.h"

namespace torchpulse {
namespace {

Scenario copying_workers(int64_t copied_mib, const Milliseconds& phases = {{kForward, 100}}) {
  Scenario s("cpu");
  s.steps(100, phases).note("loader", {{"training", 1.0}, {"num_workers", 2.0}}, 20);
  return s.sensors([=](SensorSample& sample, int i) { sample.workers_copied_bytes = copied_mib * kMiB * i / 99; });
}

const Fields kManyObjects = {{"name", "rows"}, {"items", 140000.0}};

TEST(WorkerMemory, NamesTheObjectsWhosePagesAreCopied) {
  const Finding finding = copying_workers(400).note("dataset-objects", kManyObjects, 12).first();
  EXPECT_EQ(finding.id, "memory-growth");
  EXPECT_EQ(line_of(finding), 12);
  EXPECT_THAT(finding.evidence, AllOf(HasSubstr("400 MiB"), HasSubstr("`rows` holds 140,000")));
}

TEST(WorkerMemory, FewPagesOrPagesThatNoDatasetExplainsAreNoFault) {
  EXPECT_THAT(copying_workers(100).note("dataset-objects", kManyObjects, 12).problems(), IsEmpty());
  EXPECT_THAT(copying_workers(400).problems(), IsEmpty());
}

TEST(WorkerMemory, MoreWorkersAreAdvisedOnlyAfterTheCopyingIsStopped) {
  Scenario s = copying_workers(400, {{kData, 60}, {kForward, 20}});
  s.site(34, kData, "next", 1, 60);
  const auto advice = [&s] {
    const auto findings = s.findings();
    const auto found = std::ranges::find(findings, "input-bound", &Finding::id);
    return found == findings.end() ? "" : found->advice;
  };
  EXPECT_THAT(advice(), AllOf(HasSubstr("num_workers="), Not(HasSubstr("copying"))));
  s.note("dataset-objects", kManyObjects, 12);
  EXPECT_THAT(advice(), AllOf(testing::StartsWith("First stop the workers from copying"), HasSubstr("num_workers=")));
}

TEST(WorkerMemory, SteadyGrowthIsAFindingAndALargeSteadySizeIsNot) {
  Scenario s = copying_workers(0);
  s.sensors([](SensorSample& sample, int) { sample.workers_bytes = 4 * kGiB; });
  EXPECT_THAT(s.problems(), IsEmpty());
  s.sensors([](SensorSample& sample, int i) { sample.workers_bytes = kGiB + 20 * kMiB * i; });
  EXPECT_THAT(s.problems(), ElementsAre("memory-growth"));
  EXPECT_THAT(s.first().advice, HasSubstr("in the Dataset"));
}

TEST(NativeGrowth, IsPutAtTheLineThatMakesNewShapes) {
  for (const auto& [device, cause] : {std::pair("cpu", "A library probably"), std::pair("mps", "MPS keeps")}) {
    Scenario s(device);
    s.steps(300, {{kForward, 100}}).note("new-shapes", {}, 17, 6);
    s.memory([](MemorySample& sample, int64_t i) { sample.process_bytes = kGiB + 2 * kMiB * i; });
    EXPECT_THAT(s.problems(), ElementsAre("memory-growth"));
    EXPECT_EQ(line_of(s.first()), 17);
    EXPECT_THAT(s.first().advice, AllOf(HasSubstr(cause), HasSubstr("fixed sizes")));
  }
}

// In the first step, with a batch of 64 under a limit of 8 GiB. The parts are in GiB.
Finding shortage(const std::string& failed_in, const std::map<std::string, double>& parts, double batch = 64,
                 const std::string& device = "cuda") {
  Scenario s(device);
  s.run.info.status = Status::failed;
  Fields account = {{"failed_in", failed_in}, {"batch_size", batch}, {"forward_share", 0.5}};
  for (const auto& [part, gib] : parts) account[part + "_bytes"] = gib * kGiB;
  s.note("optimizer", {{"class", "AdamW"}, {"fused", 0.0}})
      .note("memory-limit", {{"bytes", 8.0 * kGiB}, {"cause", "fraction"}});
  const std::string message = device == "cuda" ? "CUDA out of memory." : "MPS backend out of memory";
  return s.note("exception", {{"type", "RuntimeError"}, {"message", message}}, 30)
      .note("memory-account", account)
      .first();
}

TEST(Shortage, ActivationsCallForABatchThatFits) {
  // A whole pass takes twice these activations, and its backward pass a fifth more: 16.8 GiB, where 6 are left.
  const Finding finding = shortage("forward", {{"weights", 0.5}, {"trainable", 0.5}, {"activations", 7}});
  EXPECT_THAT(finding.advice, AllOf(HasSubstr("from 64 to 16"), HasSubstr("tune --fit")));
}

TEST(Shortage, ABatchOfOneCallsForRecomputing) {
  const Finding finding = shortage("forward", {{"weights", 0.5}, {"trainable", 0.5}, {"activations", 7}}, 1);
  EXPECT_THAT(finding.advice, AllOf(HasSubstr("torch.utils.checkpoint"), Not(HasSubstr("smaller batch"))));
}

TEST(Shortage, WeightsOrStateThatFillTheMemoryCallForNoSmallerBatch) {
  EXPECT_THAT(shortage("forward", {{"weights", 7.5}, {"trainable", 0.1}, {"activations", 0.4}}).advice,
              HasSubstr("a smaller batch will not help"));
  EXPECT_THAT(shortage("backward", {{"weights", 3}, {"trainable", 3}, {"gradients", 2}, {"activations", 2.9}}).advice,
              AllOf(HasSubstr("12.0 GiB whatever the batch"), Not(HasSubstr("fused"))));
}

TEST(Shortage, OnlyCudasOptimizersCopyAllTheirStateInAnUpdate) {
  const std::map<std::string, double> parts = {
      {"weights", 1.8}, {"trainable", 1.8}, {"gradients", 1.8}, {"optimizer", 3.6}};
  EXPECT_THAT(shortage("update", parts).advice, HasSubstr("fused=True"));
  EXPECT_THAT(shortage("update", parts, 64, "mps").advice, AllOf(HasSubstr("less state"), Not(HasSubstr("foreach"))));
}

}  // namespace
}  // namespace torchpulse
