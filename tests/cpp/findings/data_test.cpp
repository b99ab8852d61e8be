#include "findings/scenario.h"

namespace torchpulse {
namespace {

Scenario slow_loader(const std::string& device, double workers = 0) {
  Scenario s(device);
  s.steps(100, {{kData, 60}, {kForward, 20}}).busy(0.2).site(34, kData, "next", 1, 60);
  return s.note("loader", {{"training", 1.0}, {"num_workers", workers}}, 34);
}

TEST(InputBound, NamesTheLoopTheWorkersAndTheGain) {
  const Scenario s = slow_loader("cuda");
  EXPECT_THAT(s.problems(), ElementsAre("input-bound"));
  EXPECT_EQ(line_of(s.first()), 34);
  EXPECT_NEAR(*s.first().expected_speedup, 4, 0.01);
  EXPECT_THAT(s.first().evidence, HasSubstr("75% of the time"));
  EXPECT_EQ(s.first().advice, "Set num_workers=4 in the DataLoader, with persistent_workers=True and pin_memory=True.");
}

TEST(InputBound, LoadingBehindABusyGpuIsFree) { EXPECT_THAT(slow_loader("cuda").busy(0.97).findings(), IsEmpty()); }

TEST(InputBound, GainsNoMoreThanTheCoresAllow) {
  Scenario s = slow_loader("cuda");
  s.run.info.cpu_cores = 2;
  EXPECT_NEAR(*s.first().expected_speedup, 80.0 / 30, 0.01);
}

TEST(InputBound, AdviceFitsTheMacAndTheFramework) {
  EXPECT_THAT(slow_loader("mps").first().advice, AllOf(HasSubstr("__main__"), Not(HasSubstr("pin_memory"))));
  EXPECT_THAT(slow_loader("cuda").framework("trainer").framework("accelerate").first().advice,
              HasSubstr("dataloader_num_workers=4 in TrainingArguments"));
  EXPECT_THAT(slow_loader("cuda", 16).first().advice, HasSubstr("make each sample cheaper"));
}

TEST(InputBound, ACheapBatchOnANoisyMachineIsNoWarning) {
  Scenario s("cpu");
  s.steps(1000, {{kData, 0.5}, {kForward, 0.5}}, [](Step& step, int i) {
    if (i % 10 == 0) step.phase_ns[kData] = ms(40);
  });
  EXPECT_THAT(s.problems(), IsEmpty());
}

TEST(InputBound, NeedsAFewSteps) {
  EXPECT_THAT(Scenario("cpu").steps(4, {{kData, 900}, {kForward, 9}}).findings(), IsEmpty());
}

TEST(InputBound, TellsAHandWrittenBatchFunctionFromHandWrittenArithmetic) {
  Scenario s("cpu");
  s.steps(100, {{kOther, 30}, {kForward, 10}}).site(8, kOther, "sampled", 0.5, 30);
  for (const char* name : {"contrastive_loss", "batch_gradient_descent", "train_minibatch", "run_batch"}) {
    s.rank().sites[0].location.function = name;
    EXPECT_THAT(s.findings(), IsEmpty()) << name;
  }
  s.rank().sites[0].location.function = "get_batch";
  EXPECT_THAT(s.problems(), ElementsAre("input-bound"));
  EXPECT_EQ(line_of(s.first()), 8);
}

Scenario slow_own_line(const std::string& function, const std::string& line = "y = x @ x") {
  Scenario s("cpu");
  s.steps(100, {{kOther, 30}, {kForward, 10}}).site(8, kOther, "sampled", 0.5, 30);
  s.rank().sites[0].location = {.file = "a.py", .line = 8, .function = function, .context_line = 8, .context = {line}};
  return s;
}

TEST(OwnWork, APartOfAWordIsNoClue) {
  for (const char* name : {"batched_iou", "workload", "metadata_hash", "spread_out", "saved_tensors", "unsaved"})
    EXPECT_THAT(slow_own_line(name).findings(), IsEmpty()) << name;
  for (const char* line : {"y = spread_out(x)", "y = thread_pool(x)", "y = x @ x  # after np.load(path)"})
    EXPECT_THAT(slow_own_line("main", line).findings(), IsEmpty()) << line;
}

TEST(OwnWork, AWordInANameIsNoEvidence) {
  for (const char* name : {"batch_iou", "data_term", "loadBalance", "checkpoint_block", "save_energy"})
    EXPECT_THAT(slow_own_line(name).findings(), IsEmpty()) << name;
}

TEST(OwnWork, OnlyAKnownCallIsStatedAsAFact) {
  EXPECT_THAT(slow_own_line("get_batch").first().evidence, HasSubstr("probably makes batches"));
  EXPECT_THAT(slow_own_line("save_model").first().evidence, HasSubstr("probably saves"));
  EXPECT_THAT(slow_own_line("main", "x = np.load(path)").first().evidence, HasSubstr("The model waits for data"));
}

Scenario evaluations(double batches, double workers) {
  Scenario s("cpu");
  s.steps(100, {{kForward, 10}},
          [](Step& step, int i) { step.phase_ns[Phase::evaluation] = i % 5 == 4 ? ms(200) : 0; });
  s.site(40, Phase::evaluation, "next", batches / 5, 32).site(41, Phase::evaluation, "forward", batches / 5, 8);
  return s.note("loader", {{"training", 0.0}, {"num_workers", workers}}, 40);
}

TEST(InputBound, NamesTheSlowLoaderOfAnEvaluation) {
  const Scenario s = evaluations(8, 0);
  EXPECT_THAT(s.problems(), ElementsAre("input-bound"));
  EXPECT_EQ(line_of(s.first()), 40);
  EXPECT_THAT(s.first().evidence, HasSubstr("Evaluation waits for data 64% of the run"));
  EXPECT_NEAR(*s.first().expected_speedup, 50.0 / 22, 0.01);
  EXPECT_THAT(evaluations(400, 0).findings(), IsEmpty());
  EXPECT_THAT(evaluations(8, 4).findings(), IsEmpty());
}

TEST(InputBound, HoldsOnAPartialLoad) {
  Scenario s = slow_loader("cuda");
  s.run.info.status = Status::running;
  s.rank().first_step = 1'000'000;
  EXPECT_NEAR(*s.first().expected_speedup, 4, 0.01);
}

Scenario short_epochs(double restart_ms, double persistent) {
  Scenario s("cpu");
  s.steps(100, {{kData, 0.1}, {kForward, 20}}, [=](Step& step, int i) {
    if (i % 10 == 0) step.phase_ns[kData] = step.restart_ns = ms(restart_ms);
  });
  return s.note(
      "loader",
      {{"training", 1.0}, {"num_workers", 4.0}, {"persistent_workers", persistent}, {"start_method", "spawn"}}, 12);
}

TEST(WorkerRestart, IsNotCalledSlowLoading) {
  const Scenario s = short_epochs(1800, 0);
  EXPECT_THAT(s.problems(), ElementsAre("worker-restart"));
  EXPECT_EQ(line_of(s.first()), 12);
  EXPECT_THAT(s.first().evidence, HasSubstr("1.80 s each time"));
  EXPECT_THAT(s.first().advice, HasSubstr("persistent_workers=True"));
}

TEST(WorkerRestart, QuickOrPersistentWorkersAreNotAtFault) {
  EXPECT_THAT(short_epochs(10, 0).findings(), IsEmpty());
  EXPECT_THAT(short_epochs(1800, 1).problems(), ElementsAre("input-bound"));
}

Scenario large_copies(const std::string& device) {
  Scenario s(device);
  return s.steps(100, {{kTransfer, 20}, {kForward, 20}}).busy(0.45).site(21, kTransfer, "to", 1, 20, 0, 150 * kMiB);
}

TEST(TransferBound, NamesTheCopy) {
  const Scenario s = large_copies("cuda");
  EXPECT_THAT(s.problems(), ElementsAre("transfer-bound"));
  EXPECT_EQ(line_of(s.first()), 21);
  EXPECT_THAT(s.first().evidence, HasSubstr("150 MiB a step"));
  EXPECT_THAT(s.first().advice, HasSubstr("non_blocking=True"));
}

TEST(TransferBound, NeverAdvisesOnMpsWhatCanCorruptData) {
  EXPECT_THAT(large_copies("mps").first().advice, AllOf(Not(HasSubstr("non_blocking")), Not(HasSubstr("pin_memory"))));
}

TEST(TransferBound, AFewBytesThatLeaveTheGpuIdleAreBetterMadeThere) {
  Scenario s("cuda");
  s.steps(100, {{kTransfer, 20}, {kForward, 20}}, [](Step& step, int) { step.transfer_idle_ns = ms(15); });
  s.busy(0.55).site(21, kTransfer, "to", 1, 20, 15, 8);
  EXPECT_THAT(s.first().advice, AllOf(HasSubstr("Make the tensor on the GPU"), Not(HasSubstr("uint8"))));
}

TEST(TransferBound, ASmallCopyThatWaitsForTheGpuIsFree) {
  Scenario s("mps");
  s.steps(100, {{kTransfer, 35}, {kForward, 5}}).site(21, kTransfer, "to", 1, 35, 0, 4 * kKiB).busy(0.8);
  EXPECT_THAT(s.problems(), IsEmpty());
}

Scenario saves(int every, double save_ms) {
  Scenario s("cuda");
  s.steps(100, {{kForward, 10}}, [=](Step& step, int i) {
    if (i % every == every - 1) step.phase_ns[kCheckpoint] = ms(save_ms);
  });
  return s.site(21, kCheckpoint, "save", 1.0 / every, save_ms / every);
}

TEST(CheckpointStall, LeavesOutTheWaitForQueuedWork) {
  const Scenario s = saves(5, 950).busy(0.125);
  EXPECT_THAT(s.problems(), ElementsAre("checkpoint-stall"));
  EXPECT_EQ(line_of(s.first()), 21);
  EXPECT_NEAR(*s.first().expected_speedup, 8, 0.01);
  EXPECT_THAT(s.first().evidence, HasSubstr("875 ms for a save, every 5 steps"));
  EXPECT_THAT(saves(5, 950).framework("lightning").first().advice, HasSubstr("every_n_train_steps"));
}

Scenario saves_without_torch(int every, const std::string& line) {
  Scenario s("cpu");
  s.steps(105, {{kForward, 10}},
          [=](Step& step, int i) { step.phase_ns[kOther] = i % every == 4 && i > 4 ? ms(every * 10) : 0; });
  s.site(9, kOther, "sampled", 0.5, 10);
  s.rank().sites[0].location = {
      .file = "train.py", .line = 9, .function = "main", .context_line = 9, .context = {line}};
  return s;
}

TEST(CheckpointStall, SeesSavesThatDoNotGoThroughTorch) {
  const Scenario s = saves_without_torch(5, "pickle.dump(state, file)");
  EXPECT_THAT(s.problems(), ElementsAre("checkpoint-stall"));
  EXPECT_EQ(line_of(s.first()), 9);
  EXPECT_NEAR(*s.first().expected_speedup, 2, 0.01);
  EXPECT_THAT(s.first().advice, HasSubstr("Save 50 times less often"));
  EXPECT_THAT(saves_without_torch(100, "pickle.dump(state, file)").problems(),
              Not(testing::Contains("checkpoint-stall")));
  EXPECT_THAT(saves_without_torch(5, "environment.step(action)").findings(), IsEmpty());
}

TEST(CheckpointStall, OneSaveOrQuickSavesAreFine) {
  EXPECT_THAT(saves(100, 5000).findings(), IsEmpty());
  EXPECT_THAT(saves(20, 10).findings(), IsEmpty());
}

}  // namespace
}  // namespace torchpulse
