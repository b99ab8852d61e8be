// Hangs that have ended, and those of several ranks.
#include "findings/scenario.h"

namespace torchpulse {
namespace {

constexpr const char* kInLoader =
    "  File \"train.py\", line 30, in main\n  File \"/torch/utils/data/dataloader.py\", line 7, in _get_data\n";
constexpr const char* kInBackward =
    "  File \"train.py\", line 34, in main\n  File \"/torch/_tensor.py\", line 7, in backward\n";

// After 40 steps it stands still for 14 s, and then leaves the call.
Scenario hung(Status status, bool raised) {
  Scenario s = Scenario("cpu").steps(40, {{kForward, 10}});
  s.note("stall", {{"seconds", 10.0}, {"stack", kInLoader}, {"further_ns", 4e9}, {"raised", raised ? 1.0 : 0.0}}, 30,
         40);
  s.rank().last_event_ns += 14 * kSecond;
  s.run.info.status = status;
  return s;
}

TEST(EndedHang, StaysInTheReport) {
  Scenario s = hung(Status::failed, true).note("exception", {{"type", "KeyboardInterrupt"}}, 30, 40);
  EXPECT_EQ(s.first().severity, Severity::critical);
  EXPECT_THAT(s.first().evidence,
              HasSubstr("Nothing happened for 14.0 s, after 40 steps. Then the run was interrupted"));
  EXPECT_EQ(hung(Status::finished, true).first().severity, Severity::warning) << "the script caught the error";
}

TEST(EndedHang, IsNoPauseThatEndedWellBeforeAnErrorElsewhere) {
  EXPECT_THAT(hung(Status::failed, false).note("exception", {{"type", "NameError"}}, 50, 40).findings(), IsEmpty());
  EXPECT_THAT(hung(Status::failed, false).note("exception", {{"type", "OSError"}}, 30, 40).problems(),
              ElementsAre("stalled"));
}

TEST(EndedHang, InAWorkerPointsAtTheDataset) {
  Scenario s = hung(Status::failed, true).note("loader", {{"id", 1.0}, {"num_workers", 2.0}}, 30);
  EXPECT_EQ(line_of(s.first()), 30);
  EXPECT_EQ(line_of(s.note("loader-line", {{"id", 1.0}, {"part", "samples"}}, 18).first()), 18);
}

TEST(EndedHang, AShortTimeoutCountsOnlyInALoaderOrACollective) {
  const auto failing = [](const char* traceback) {
    Scenario s = Scenario("cpu").steps(40, {{kForward, 10}});
    s.run.info.status = Status::failed;
    return s.note("exception", {{"type", "RuntimeError"}, {"message", "timed out after 3 s"}, {"traceback", traceback}},
                  30, 39);
  };
  EXPECT_THAT(failing(kInLoader).problems(), ElementsAre("stalled"));
  EXPECT_THAT(failing("  File \"train.py\", line 30, in upload\n").findings(), IsEmpty());
}

TEST(RanksThatHang, NameTheOneThatTookFewerSteps) {
  Scenario s = Scenario("cpu").steps(40, {{kForward, 10}});
  s.run.info.status = Status::killed;
  s.rank().world_size = 2;
  Rank short_of_batches = s.rank();
  short_of_batches.rank = 1;
  s.note("stall", {{"seconds", 10.0}, {"stack", kInBackward}}, 34, 40);
  s.run.ranks.push_back(short_of_batches);
  EXPECT_THAT(s.first().evidence, HasSubstr("Rank 1 took fewer steps: it began 40, and rank 0 began 41."));
  EXPECT_THAT(s.first().advice, HasSubstr("model.join()"));
  s.note("stall", {{"seconds", 10.0}, {"stack", kInBackward}}, 34, 40);
  EXPECT_THAT(s.first().evidence, Not(HasSubstr("fewer steps")));
}

}  // namespace
}  // namespace torchpulse
