#include "base/large_blocks.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <thread>

#include "base/units.h"

namespace torchpulse {
namespace {

TEST(LargeBlocks, KeepTheirContentBeyondTheBudget) {
  constexpr size_t kBytes = 100 * kMiB, kStride = kMiB;
  std::array<unsigned char*, 3> blocks{};
  for (size_t i = 0; i < blocks.size(); ++i) {
    blocks[i] = static_cast<unsigned char*>(allocate_large_block(kBytes));
    ASSERT_NE(blocks[i], nullptr);
    for (size_t at = 0; at < kBytes; at += kStride) blocks[i][at] = static_cast<unsigned char>(1 + i + at / kStride);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (size_t at = 0; at < kBytes; at += kStride) ASSERT_EQ(blocks[i][at], 1 + i + at / kStride);
  }
  const std::unique_ptr<void, void (*)(void*)> other(std::aligned_alloc(4096, 4096), std::free);
  EXPECT_FALSE(free_large_block(other.get()));
  for (unsigned char* block : blocks) EXPECT_TRUE(free_large_block(block));
  EXPECT_FALSE(free_large_block(blocks[0]));
}

}  // namespace
}  // namespace torchpulse
