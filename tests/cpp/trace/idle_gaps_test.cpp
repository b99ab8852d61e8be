#include <gmock/gmock.h>

#include <map>

#include "base/clock.h"
#include "trace/staged_look.h"

namespace torchpulse::trace {
namespace {

using testing::ElementsAre;
using testing::Pair;

// A look of two steps. The first one's gaps are left out, so those of the second count twice. Times are microseconds
// into the second step, and the GPU has been busy until then.
class IdleGaps : public testing::Test {
 protected:
  static constexpr int64_t kOriginNs = 50 * kMillisecond;
  static int64_t at(int64_t time_us) { return kOriginNs + time_us * kMicrosecond; }

  IdleGaps() {
    host(99, -9000, 0);
    gpu(-9000, -9000, -8000);
    gpu(-1000, -1000, 0);
    stage_.end_step();
  }

  void host(uint32_t line, int64_t start_us, int64_t end_us) {
    stage_.time_ns = at(start_us);
    stage_.call_ns = at(end_us) - at(start_us);
    stage_.call("aten::mm", line);
  }
  void gpu(int64_t launch_us, int64_t start_us, int64_t end_us) {
    activities_.push_back({at(launch_us), at(start_us), at(end_us)});
  }

  std::map<int64_t, int64_t> idle_us() {
    stage_.end_step();
    std::map<int64_t, int64_t> times;
    for (const wire::IdleRow& row : idle_by_line(stage_.close(), activities_))
      times[row.site] = row.time_ns / 2 / kMicrosecond;
    return times;
  }

  StagedLook stage_;
  std::vector<Activity> activities_;
};

TEST_F(IdleGaps, AGapIsSplitAmongTheLinesThatTheHostWentThrough) {
  host(1, 0, 100);
  host(2, 130, 200);
  gpu(200, 200, 210);
  EXPECT_THAT(idle_us(), ElementsAre(Pair(1, 100), Pair(2, 100)));
}

TEST_F(IdleGaps, AGapWithWorkInTheQueueIsNoLinesFault) {
  host(1, 0, 100);
  gpu(0, 0, 50);
  gpu(20, 80, 100);
  EXPECT_THAT(idle_us(), ElementsAre(Pair(0, 30)));
}

TEST_F(IdleGaps, ThereIsNoneWhileAnyStreamWorks) {
  host(1, 0, 1000);
  gpu(0, 0, 900);
  gpu(100, 100, 200);
  gpu(500, 500, 600);
  gpu(950, 950, 1000);
  EXPECT_THAT(idle_us(), ElementsAre(Pair(1, 50)));
}

TEST_F(IdleGaps, ALongStretchOfPythonGoesToTheSampledLines) {
  stage_.look.samples = {{at(2000), 7}, {at(4000), 7}, {at(8000), 8}};
  host(1, 10'000, 10'100);
  gpu(10'100, 10'100, 10'200);
  EXPECT_THAT(idle_us(), ElementsAre(Pair(1, 100), Pair(7, 6000), Pair(8, 4000)));
}

TEST_F(IdleGaps, WithoutASampleItGoesToTheCallThatTheHostWasIn) {
  stage_.look.spans = {{at(100), at(9900), 5, Phase::data}};
  host(1, 10'000, 10'100);
  gpu(10'100, 10'100, 10'200);
  EXPECT_THAT(idle_us(), ElementsAre(Pair(1, 100), Pair(5, 10'000)));
}

TEST_F(IdleGaps, WithNeitherNoLineIsBlamed) {
  host(1, 10'000, 10'100);
  gpu(10'100, 10'100, 10'200);
  EXPECT_THAT(idle_us(), ElementsAre(Pair(0, 10'000), Pair(1, 100)));
}

TEST_F(IdleGaps, ALookOfOneStepHasNone) { EXPECT_THAT(idle_by_line(stage_.close(), activities_), testing::IsEmpty()); }

}  // namespace
}  // namespace torchpulse::trace
