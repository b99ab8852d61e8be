#include "trace/buffer_totals.h"

#include <gtest/gtest.h>

namespace torchpulse::trace {
namespace {

metal::Buffer buffer_of(int64_t step, Phase phase, int64_t commit_ns, int64_t start_ns, int64_t end_ns) {
  return {commit_ns, start_ns, end_ns, buffer_label(step, phase)};
}

wire::GpuStepRow only_row(BufferTotals& totals) {
  const std::vector<wire::GpuStepRow> rows = totals.take(10'000, true);
  EXPECT_EQ(rows.size(), 1u);
  return rows.at(0);
}

TEST(BufferTotals, AStepHasItsBusyTimeByPhaseAndTheTimeWithNothingCommitted) {
  BufferTotals totals;
  totals.add(buffer_of(3, Phase::forward, 100, 110, 200));
  totals.add(buffer_of(3, Phase::backward, 150, 205, 400));
  totals.add(buffer_of(3, Phase::optimizer, 470, 480, 500));
  const wire::GpuStepRow row = only_row(totals);
  EXPECT_EQ(std::tuple(row.age_ns, row.buffers, row.untimed), std::tuple(9900, 3, 0));
  EXPECT_EQ(std::tuple(row.forward_ns, row.backward_ns, row.optimizer_ns), std::tuple(90, 195, 20));
  EXPECT_EQ(std::tuple(row.busy_ns, row.starved_ns), std::tuple(305, 70));
}

TEST(BufferTotals, TimeInWhichBuffersOverlapCountsOnce) {
  BufferTotals totals;
  totals.add(buffer_of(0, Phase::forward, 10, 100, 300));
  totals.add(buffer_of(0, Phase::forward, 20, 150, 200));
  totals.add(buffer_of(0, Phase::forward, 30, 250, 400));
  EXPECT_EQ(only_row(totals).busy_ns, 300);
  totals.add(buffer_of(1, Phase::forward, 40, 350, 450));
  EXPECT_EQ(only_row(totals).busy_ns, 50);
}

TEST(BufferTotals, BuffersWithoutTimesAreCountedAndAddNoTime) {
  BufferTotals totals;
  totals.add(buffer_of(0, Phase::forward, 10, 100, 200));
  totals.add(buffer_of(0, Phase::forward, 20, 0, 0));
  totals.add(buffer_of(0, Phase::forward, 30, 300, 400));
  const wire::GpuStepRow row = only_row(totals);
  EXPECT_EQ(std::tuple(row.buffers, row.untimed, row.busy_ns), std::tuple(3, 1, 200));
}

// Otherwise a long stretch that overflows the hook would pass for one in which the GPU was idle.
TEST(BufferTotals, BuffersThatTheHookMissedCountAsUntimed) {
  BufferTotals totals;
  totals.add(buffer_of(0, Phase::forward, 10, 100, 200));
  totals.add_missed(5, 9000);
  const wire::GpuStepRow row = only_row(totals);
  EXPECT_EQ(std::tuple(row.buffers, row.untimed, row.busy_ns), std::tuple(6, 5, 100));
  totals.add_missed(0, 9000);
  EXPECT_TRUE(totals.take(10'000, true).empty());
  totals.add_missed(2, 9000);
  EXPECT_EQ(only_row(totals).untimed, 2);
}

TEST(BufferTotals, TheLastStepStaysUntilAnotherBegins) {
  BufferTotals totals;
  EXPECT_TRUE(totals.take(50, false).empty());
  totals.add(buffer_of(0, Phase::forward, 100, 100, 110));
  EXPECT_TRUE(totals.take(150, false).empty());
  totals.add(buffer_of(0, Phase::backward, 200, 200, 220));
  totals.add(buffer_of(1, Phase::forward, 300, 300, 340));
  const std::vector<wire::GpuStepRow> rows = totals.take(1000, false);
  ASSERT_EQ(rows.size(), 1u);
  EXPECT_EQ(std::tuple(rows[0].age_ns, rows[0].busy_ns), std::tuple(900, 30));
  EXPECT_EQ(only_row(totals).busy_ns, 40);
}

}  // namespace
}  // namespace torchpulse::trace
