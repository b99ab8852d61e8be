#include <gmock/gmock.h>

#include <map>

#include "trace/staged_look.h"

namespace torchpulse::trace {
namespace {

using testing::ElementsAre;
using testing::Pair;

class BufferShares : public testing::Test {
 protected:
  int32_t product(int64_t size) {
    return stage_.call("aten::mm", 1, {tensor({size, size}), tensor({size, size})}, {tensor({size, size})});
  }
  int32_t pass_over(int64_t elements) {
    return stage_.call("aten::relu", 2, {tensor({elements})}, {tensor({elements})});
  }

  void commit(int64_t duration_ns) {
    buffers_.push_back({stage_.time_ns++, gpu_ns_, gpu_ns_ + duration_ns});
    gpu_ns_ += duration_ns;
  }

  std::map<int32_t, int64_t> time_by_operator() {
    std::map<int32_t, int64_t> times;
    for (const Activity& piece : share_out_buffers(stage_.close(), buffers_))
      times[piece.op] += piece.end_ns - piece.start_ns;
    return times;
  }

  StagedLook stage_;
  std::vector<Activity> buffers_;
  int64_t gpu_ns_ = 2 * StagedLook::kStartNs;
};

TEST_F(BufferShares, ThePiecesFillTheirBufferInTheOrderOfTheCalls) {
  const int32_t first = pass_over(1000), second = pass_over(1000);
  commit(600);
  const std::vector<Activity> pieces = share_out_buffers(stage_.close(), buffers_);
  ASSERT_EQ(pieces.size(), 2u);
  const auto [launch_ns, start_ns] = std::pair(buffers_[0].launch_ns, buffers_[0].start_ns);
  const auto fields = [](const Activity& it) { return std::tuple(it.op, it.launch_ns, it.start_ns, it.end_ns); };
  EXPECT_EQ(fields(pieces[0]), std::tuple(first, launch_ns, start_ns, start_ns + 300));
  EXPECT_EQ(fields(pieces[1]), std::tuple(second, launch_ns, start_ns + 300, start_ns + 600));
}

// Its prices are far from those that the fit starts with, and no buffer holds one kind of work alone.
TEST_F(BufferShares, ThePricesOfAGpuAreLearnedFromItsBuffers) {
  constexpr int64_t kLaunchNs = 20'000, kBytesANs = 20, kFlopsANs = 100;
  std::map<int32_t, int64_t> truth;
  for (const int64_t size : {32, 128, 256, 512}) {
    for (const auto& [passes, elements] : {std::pair(1, 4'000'000), std::pair(12, 100), std::pair(3, 200'000)}) {
      int64_t total = truth[product(size)] =
          kLaunchNs + 12 * size * size / kBytesANs + 2 * size * size * size / kFlopsANs;
      for (int i = 0; i < passes; ++i) total += truth[pass_over(elements)] = kLaunchNs + 8 * elements / kBytesANs;
      commit(total);
    }
  }
  const auto times = time_by_operator();
  ASSERT_EQ(times.size(), truth.size());
  for (const auto& [op, time_ns] : times) EXPECT_NEAR(static_cast<double>(time_ns) / truth.at(op), 1, 0.03) << op;
}

TEST_F(BufferShares, ABufferWithoutKnownWorkKeepsItsTime) {
  const int32_t op = product(8);
  commit(100);
  commit(40);
  EXPECT_THAT(time_by_operator(), ElementsAre(Pair(-1, 40), Pair(op, 100)));
}

TEST_F(BufferShares, WorkThatIsLeftInTheOpenBufferStandsForThatOfTheStepBefore) {
  const int32_t first = pass_over(1000);
  commit(200);
  const int32_t second = pass_over(1000);
  commit(100);
  const int32_t left = pass_over(1000);
  EXPECT_THAT(time_by_operator(), ElementsAre(Pair(first, 100), Pair(second, 100), Pair(left, 100)));
}

TEST_F(BufferShares, WithoutTimesThereAreNoPieces) {
  product(8);
  buffers_.push_back({stage_.time_ns, 0, 0});
  EXPECT_THAT(time_by_operator(), testing::IsEmpty());
}

}  // namespace
}  // namespace torchpulse::trace
