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

// In the first step, with Adam and a batch of 64, under a limit of 8 GiB. The parts are in GiB.
Scenario ran_out(const std::string& failed_in, const std::map<std::string, double>& parts, Fields account = {},
                 const std::string& device = "cuda") {
  Scenario s(device);
  s.run.info.status = Status::failed;
  s.rank().source = StepSource::none;
  account.insert({{"failed_in", failed_in},
                  {"batch_size", 64.0},
                  {"forward_share", 0.5},
                  {"optimizers", 1.0},
                  {"state_per_weight", 2.0}});
  for (const auto& [part, gib] : parts) account[part + "_bytes"] = gib * kGiB;
  s.note("optimizer", {{"class", "AdamW"}, {"fused", 0.0}})
      .note("memory-limit", {{"bytes", 8.0 * kGiB}, {"cause", "fraction"}});
  const std::string message = device == "cuda" ? "CUDA out of memory." : "MPS backend out of memory";
  return s.note("exception", {{"type", "RuntimeError"}, {"message", message}}, 30)
      .note("memory-account", account)
      .note("model", {});
}

const std::map<std::string, double> kActivations = {{"weights", 0.5}, {"trainable", 0.5}, {"activations", 7}};
const std::map<std::string, double> kUpdate = {
    {"weights", 1.8}, {"trainable", 1.8}, {"gradients", 1.8}, {"optimizer", 3.6}};

TEST(Shortage, ActivationsCallForABatchThatFits) {
  // A whole pass takes twice these activations, and its backward pass a fifth more: 16.8 GiB, where 6 are left.
  EXPECT_THAT(ran_out("forward", kActivations).first().advice,
              AllOf(HasSubstr("from 64 to 16"), HasSubstr("tune --fit"), Not(HasSubstr("inference_mode"))));
}

TEST(Shortage, DataOnTheGpuIsNeitherTheBatchNorTheOptimizer) {
  for (const char* failed_in : {"backward", "update"}) {
    EXPECT_THAT(ran_out(failed_in, {{"weights", 0.2}, {"trainable", 0.2}, {"other", 7.4}}).first().advice,
                AllOf(HasSubstr("on the host"), Not(HasSubstr("from 64")), Not(HasSubstr("LoRA"))));
  }
  EXPECT_THAT(ran_out("forward", {{"weights", 0.01}, {"other", 0.1}}).first().advice, HasSubstr("Lower the batch"));
}

TEST(Pressure, OfManyCallsBeforeOneBackwardPassCallsForAPassAfterEach) {
  const auto advice = [](double backward_calls) {
    Scenario s("mps");
    s.steps(20, {{kForward, 50}, {kBackward, 50}}).busy(0.99).site(8, kForward, "forward", 48, 50);
    s.site(9, kBackward, "backward", backward_calls, 50);
    return s.memory([](MemorySample& it, int64_t) { it.allocated_bytes = it.reserved_bytes = 30 * kGiB; })
        .first()
        .advice;
  };
  EXPECT_THAT(advice(1), AllOf(HasSubstr("48 calls"), HasSubstr("backward() after each")));
  EXPECT_THAT(advice(48), testing::StartsWith("Lower the batch size"));
}

TEST(Shortage, ASequencesLengthIsNotTakenForTheBatch) {
  EXPECT_THAT(ran_out("forward", kActivations).note("model", {{"has_time_first", 1.0}}).first().advice,
              HasSubstr("Lower the batch size and"));
}

TEST(Shortage, ABatchOfOneCallsForRecomputing) {
  EXPECT_THAT(ran_out("forward", kActivations, {{"batch_size", 1.0}}).first().advice,
              AllOf(HasSubstr("torch.utils.checkpoint"), Not(HasSubstr("Lower"))));
}

TEST(Shortage, InAnEvaluationIsNotLaidOnTheTrainingBatchButInATeachersCallItIs) {
  const auto advice = [](double batch) {
    return ran_out("forward", kActivations)
        .note("plain-calls", {{"largest_batch", batch}, {"last_batch", batch}})
        .first()
        .advice;
  };
  EXPECT_THAT(advice(40000), AllOf(HasSubstr("a batch of 40,000"), Not(HasSubstr("accumulate"))));
  EXPECT_THAT(advice(1), AllOf(HasSubstr("shorter inputs"), Not(HasSubstr("smaller batches"))));
  EXPECT_THAT(advice(64), HasSubstr("from 64 to 16"));
}

TEST(Shortage, AfterManyLikeCallsWithoutGradientsPointsToTheirOutputs) {
  Scenario s = ran_out("forward", kActivations);
  s.note("plain-calls", {{"largest_batch", 64.0}, {"last_batch", 64.0}, {"last_calls", 90.0}});
  EXPECT_THAT(s.first().advice, HasSubstr("keeps their outputs"));
}

TEST(Peak, IsAnEvaluationsOnlyIfItsBatchCanExplainIt) {
  const auto account = [](double batch) {
    Scenario s("cuda");
    s.steps(50, {{kForward, 10}}).memory([](MemorySample& sample, int64_t) {
      sample.peak_allocated_bytes = 12 * kGiB;
    });
    const double gib = kGiB;
    s.note("memory-account", {{"weights_bytes", gib},
                              {"activations_bytes", gib},
                              {"growing_bytes", gib},
                              {"batch_growing_bytes", gib},
                              {"batch_peak_bytes", 2 * gib},
                              {"batch_size", 32.0}});
    return analyze(s.note("plain-calls", {{"largest_batch", batch}}).run).memory;
  };
  EXPECT_FALSE(account(64).evaluation_batch);
  EXPECT_EQ(account(64).largest_batch, 54);
  EXPECT_EQ(account(1000).evaluation_batch, 1000);
  EXPECT_EQ(account(1000).largest_batch, 603);
}

TEST(Shortage, WithGradientsAndNoOptimizerCallsForInferenceMode) {
  EXPECT_THAT(ran_out("forward", kActivations, {{"optimizers", 0.0}}).first().advice, HasSubstr("inference_mode"));
}

TEST(Shortage, BeforeAnyCallOfAModelPointsToTheDataset) {
  Scenario s = ran_out("other", {{"other", 7}});
  s.rank().notes.pop_back();
  EXPECT_THAT(s.first().advice, AllOf(HasSubstr("moves a dataset"), Not(HasSubstr("accumulate"))));
}

TEST(Shortage, WeightsOrStateThatFillTheMemoryCallForNoSmallerBatch) {
  EXPECT_THAT(ran_out("forward", {{"weights", 7.5}, {"trainable", 0.1}, {"activations", 0.4}}).first().advice,
              HasSubstr("a smaller batch will not help"));
  const std::map<std::string, double> parts = {
      {"weights", 4}, {"trainable", 4}, {"gradients", 3}, {"activations", 0.9}};
  EXPECT_THAT(ran_out("backward", parts).first().advice,
              AllOf(HasSubstr("16.0 GiB whatever the batch"), Not(HasSubstr("fused"))));
  EXPECT_THAT(ran_out("backward", parts, {{"state_per_weight", 0.0}}).first().advice,
              AllOf(HasSubstr("8.00 GiB whatever the batch"), Not(HasSubstr("less state"))));
}

TEST(Shortage, OnlyCudasOptimizersCopyAllTheirStateInAnUpdate) {
  EXPECT_THAT(ran_out("update", kUpdate).first().advice, HasSubstr("fused=True"));
  EXPECT_THAT(ran_out("update", kUpdate, {}, "mps").first().advice,
              AllOf(HasSubstr("less state"), Not(HasSubstr("foreach"))));
  EXPECT_NEAR(analyze(ran_out("update", kUpdate).run).memory.needed_bytes.value_or(0), 7.2 * kGiB, kMiB);
}

}  // namespace
}  // namespace torchpulse
