#include <gtest/gtest.h>

#include "store/reader.h"
#include "store/runs.h"
#include "store/save.h"
#include "store/writer.h"

namespace torchpulse::store_tests {
namespace {

TEST(RoundTrip, EveryFieldComesBack) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    const TemporaryFolder folder;
    RunMaker maker(seed);
    auto run = maker.run(seed % 4, seed * seed / 3);
    maker.add_later_fields(run);
    save_run(run, folder.path());
    expect_same(load_run(folder.path()), run);
  }
}

TEST(RoundTrip, AReaderSeesTheLastCommitWhereverCommitsFall) {
  const TemporaryFolder folder;
  const auto whole = RunMaker(1).run(1, 300);
  torchpulse::Run written{.info = whole.info, .ranks = {{}}}, committed = written;
  RunWriter writer(folder.path() / "run.db", written.info);
  writer.put_rank(0, written.main());
  writer.commit();
  std::mt19937_64 dice(2);
  for (const Step& step : whole.main().steps) {
    writer.add_step(0, step);
    written.ranks[0].steps.push_back(step);
    if (dice() % 16 == 0) expect_same(load_run(folder.path()), committed);
    if (dice() % 16 > 0) continue;
    const std::vector<Step> provisional(dice() % 3, step);
    writer.put_provisional_steps(0, provisional);
    writer.commit();
    committed = written;
    committed.ranks[0].steps.insert(committed.ranks[0].steps.end(), provisional.begin(), provisional.end());
  }
}

TEST(RoundTrip, ARewindTakesBackWhatFollowedItsBookmark) {
  for (const bool with_series : {false, true}) {
    const TemporaryFolder folder;
    RunWriter writer(folder.path() / "run.db", {});
    writer.put_rank(0, {});
    if (!with_series) writer.add_scalar(0, "rate", {0, 2});
    const RunWriter::Bookmark bookmark = writer.bookmark(0);
    writer.add_step(0, {.loss = 1, .has_loss = true});
    writer.add_scalar(0, "rate", {0, 3});
    writer.put_site(0, 0, {});
    writer.commit();
    writer.rewind(bookmark, 0);
    writer.add_step(0, {.samples = 8});
    writer.commit();
    const Rank rank = load_run(folder.path()).main();
    ASSERT_EQ(rank.steps.size(), 1U);
    EXPECT_EQ(rank.steps[0].samples, 8U);
    EXPECT_FALSE(rank.steps[0].has_loss);
    EXPECT_TRUE(rank.sites.empty());
    EXPECT_EQ(rank.scalars.empty(), with_series);
  }
}

// Leaves out the samples and values from before `step`, of which a partial load may hold some.
torchpulse::Run from_step(torchpulse::Run run, int64_t step) {
  Rank& rank = run.ranks.at(0);
  rank.steps.erase(rank.steps.begin(), rank.steps.begin() + (step - rank.first_step));
  rank.first_step = step;
  const auto too_early = [&rank](const auto& sample) { return sample.time_ns < rank.steps.front().start_ns; };
  std::erase_if(rank.memory, too_early);
  std::erase_if(rank.sensors, too_early);
  for (NamedSeries* series : {&rank.scalars, &rank.named_phases}) {
    for (auto& entry : *series) std::erase_if(entry.second, [step](const Point& point) { return point.step < step; });
  }
  for (KernelWindow& window : rank.windows) window.kernels.clear();
  return run;
}

TEST(PartialLoad, IsTheEndOfTheWholeAndLittleMore) {
  constexpr int64_t kSteps = 1000, kMostInAChunk = 100;
  const TemporaryFolder folder;
  const auto whole = RunMaker(3).run(1, kSteps);
  save_run(whole, folder.path());
  for (const int64_t wanted : {-1, 0, 1, 77, 500, 1000, 5000}) {
    const auto part = load_run(folder.path(), {.last_steps = wanted});
    const Rank& rank = part.main();
    const int64_t least = std::clamp<int64_t>(wanted, 1, kSteps);
    EXPECT_EQ(rank.step_count(), kSteps);
    EXPECT_GE(std::ssize(rank.steps), least);
    EXPECT_LE(std::ssize(rank.steps), least + kMostInAChunk);
    expect_same(from_step(part, rank.first_step), from_step(whole, rank.first_step));
  }
}

// Runs of format 1 must stay readable: the file is never written again. Its first rank's last step is provisional.
TEST(FormatOne, TheFixtureReadsAsItWasWritten) {
  expect_same(load_run(fs::path(TORCHPULSE_SOURCE_DIR) / "tests/fixtures/format-1"), RunMaker(11).run(2, 24));
}

}  // namespace
}  // namespace torchpulse::store_tests
