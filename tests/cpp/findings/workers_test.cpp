// Advice on workers where they are dear to start and to stop.
#include "findings/scenario.h"

namespace torchpulse {
namespace {

const Fields kAsOnAMac = {{"start_method", "spawn"}, {"sharing_strategy", "file_system"}};

Fields with_fields(Fields fields, const Fields& more) {
  for (const auto& [name, value] : more) fields[name] = value;
  return fields;
}

// On Linux, so that only the note can tell. Without the wait a step takes 20 ms of its 80.
Scenario starved(int epochs, int steps_each, const Fields& loader = {}, const Fields& process = kAsOnAMac) {
  Scenario s("cuda");
  s.steps(epochs * steps_each, {{kData, 60}, {kForward, 20}},
          [=](Step& step, int i) { step.restart_ns = i % steps_each == 0 ? ms(60) : 0; });
  s.busy(0.2).site(34, kData, "next", 1, 60).note("multiprocessing", process);
  return s.note("loader", with_fields({{"training", 1.0}, {"num_workers", 0.0}, {"pin_memory", 1.0}}, loader), 34);
}

// An evaluation waits 800 ms for data, after every 40 steps of 10 ms.
Scenario evaluating(int epochs, const Fields& loader = {}, double restart_ms = 0) {
  Scenario s("cpu");
  s.steps(40 * epochs, {{kForward, 10}},
          [=](Step& step, int i) { step.phase_ns[Phase::evaluation] = i % 40 == 39 ? ms(800 + restart_ms) : 0; });
  s.site(40, Phase::evaluation, "next", 0.5, 20 + restart_ms / 40).note("multiprocessing", kAsOnAMac);
  s.rank().sites[0].steps = epochs;
  const Fields usual = {{"training", 0.0},
                        {"num_workers", 0.0},
                        {"persistent_workers", 0.0},
                        {"passes", static_cast<double>(epochs)},
                        {"restart_ns", static_cast<double>(epochs * ms(restart_ms))}};
  return s.note("loader", with_fields(usual, loader), 40);
}

TEST(DearWorkers, AreNotAdvisedForARunThatTheyWouldSlowDown) {
  for (const Scenario& s : {starved(2, 100), evaluating(3)}) {
    EXPECT_THAT(s.problems(), ElementsAre("input-bound"));
    EXPECT_THAT(s.first().advice, AllOf(HasSubstr("a run this short"), Not(HasSubstr("num_workers="))));
    EXPECT_FALSE(s.first().expected_speedup);
  }
}

TEST(DearWorkers, AreAdvisedToPersistInALongRunAndTheGainIsAfterTheirCost) {
  // 160 s, of which three workers save 120 s, and cost 2 s to start and 15 s to stop.
  const Finding training = starved(20, 100).first();
  EXPECT_THAT(training.advice, HasSubstr("Set num_workers=3 in the DataLoader, with persistent_workers=True."));
  EXPECT_NEAR(*training.expected_speedup, 160.0 / 57, 0.01);
  const Finding evaluation = evaluating(200).first();
  EXPECT_THAT(evaluation.advice, AllOf(HasSubstr("persistent_workers=True"), HasSubstr("__main__")));
  EXPECT_THAT(evaluation.advice, HasSubstr("num_workers=6"));
  EXPECT_NEAR(*evaluation.expected_speedup, 240 / (80 + 160.0 / 6 + 32), 0.03);
}

TEST(DearWorkers, ARunThatHasNotFinishedIsTakenToBeLong) {
  Scenario s = starved(2, 100);
  s.run.info.status = Status::running;
  EXPECT_THAT(s.first().advice, AllOf(HasSubstr("num_workers=4"), HasSubstr("up to 22.0 s, once")));
}

TEST(DearWorkers, ALoaderThatIsMadeAnewPaysInEachPass) {
  const Fields anew = {{"made_anew", 1.0}};
  for (const Scenario& s : {starved(20, 100, anew), evaluating(200, anew)})
    EXPECT_THAT(s.first().advice, AllOf(HasSubstr("Make it once, before the loop"), Not(HasSubstr("num_workers="))));
  const Finding long_epochs = starved(2, 2000, anew).first();
  EXPECT_THAT(long_epochs.advice,
              AllOf(HasSubstr("num_workers=3"), HasSubstr("in each pass"), Not(HasSubstr("persist"))));
  EXPECT_NEAR(*long_epochs.expected_speedup, 320.0 / (80 + 2 * 17), 0.01);
}

TEST(DearWorkers, TheRecordedWayCountsAndNotTheSystem) {
  Scenario forked = starved(2, 100, {{"start_method", "fork"}});
  forked.run.info.system = "macos";
  EXPECT_EQ(forked.first().advice, "Set num_workers=4 in the DataLoader, with persistent_workers=True.");
  EXPECT_THAT(starved(2, 100, {}, {{"start_method", "forkserver"}}).first().advice,
              AllOf(HasSubstr("num_workers=4"), HasSubstr("__main__"), Not(HasSubstr("stopping"))));
}

TEST(DearWorkers, ANotebookMustMoveItsDatasetIntoAFile) {
  EXPECT_THAT(starved(20, 100, {}, with_fields(kAsOnAMac, {{"interactive", 1.0}})).first().advice,
              AllOf(HasSubstr("into a file"), Not(HasSubstr("__main__"))));
}

const Fields kStopping = {{"seconds", 10.0},
                          {"stack",
                           "File \"train.py\", line 40, in main\n"
                           "File \"/lib/dataloader.py\", line 1655, in _shutdown_workers\n"}};
const Fields kAwaitingABatch = {{"seconds", 10.0}, {"stack", "File \"/lib/dataloader.py\", line 1292, in _get_data\n"}};

TEST(DearWorkers, ThoseOfAnEvaluationRestartAndDoNotStall) {
  const auto paused = [](const Fields& stall) {
    return evaluating(3, {{"num_workers", 3.0}}, 17'000).note("stall", stall, 40, 79);
  };
  const Scenario s = paused(kStopping);
  EXPECT_THAT(s.problems(), ElementsAre("worker-restart"));
  EXPECT_THAT(s.first().evidence, HasSubstr("every evaluation, which took 17.0 s each time"));
  EXPECT_THAT(paused(with_fields(kAwaitingABatch, {{"begins_pass", 1.0}})).problems(), ElementsAre("worker-restart"));
  EXPECT_THAT(paused(kAwaitingABatch).problems(), ElementsAre("stalled", "worker-restart"));
  EXPECT_THAT(evaluating(3, {{"num_workers", 3.0}, {"persistent_workers", 1.0}}, 1000).findings(), IsEmpty());
  EXPECT_THAT(
      evaluating(3, {{"num_workers", 3.0}, {"persistent_workers", 1.0}, {"made_anew", 1.0}}, 17'000).first().advice,
      HasSubstr("Make it once"));
}

TEST(DearWorkers, ALiveRunStallsOnlyOnceTheyHaveHadTheirTime) {
  Scenario s = evaluating(1, {{"num_workers", 3.0}}).note("stall", kStopping, 40, 40);
  s.run.info.status = Status::running;
  EXPECT_THAT(s.problems(), IsEmpty());
  s.rank().sensors.push_back({.time_ns = s.now() + 100 * kSecond, .process_bytes = kGiB});
  EXPECT_THAT(s.problems(), ElementsAre("stalled"));
}

TEST(DearWorkers, AStopAfterABreakIsARestart) {
  Scenario s("cpu");
  s.steps(300, {{kForward, 50}}, [](Step& step, int i) { step.phase_ns[kOther] = i % 100 == 50 ? 20 * kSecond : 0; });
  s.note("loader", {{"training", 1.0}, {"num_workers", 4.0}, {"persistent_workers", 0.0}, {"passes", 4.0}}, 12);
  for (const int step : {50, 150, 250}) s.note("stall", kStopping, 18, step);
  EXPECT_THAT(s.problems(), ElementsAre("worker-restart"));
  EXPECT_THAT(s.first().evidence, HasSubstr("20.0 s each time"));
}

}  // namespace
}  // namespace torchpulse
