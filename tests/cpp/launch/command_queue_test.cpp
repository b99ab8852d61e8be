#include "launch/command_queue.h"

#include <gmock/gmock.h>

#include <thread>

#include "base/units.h"

namespace torchpulse {
namespace {

constexpr CommandQueue::Limits kPatientLimits = {600 * kSecond, 600 * kSecond, 6000 * kSecond};

TEST(CommandQueue, GivesEachTextOnStdinInOrder) {
  CommandQueue queue("cat; exit 3", kPatientLimits);
  queue.add("$(echo no) `echo no`");
  queue.add("second");
  const auto outcomes = queue.finish();
  ASSERT_EQ(outcomes.size(), 2U);
  EXPECT_EQ(outcomes[0].output, "$(echo no) `echo no`");
  EXPECT_EQ(outcomes[1].output, "second");
  EXPECT_EQ(outcomes[1].failure, "exited with 3");
}

TEST(CommandQueue, OneThatNeitherReadsNorEndsIsStopped) {
  CommandQueue queue("sleep 600", {.ending_ns = 200 * kMillisecond});
  for (int i = 0; i < 3; ++i) queue.add(std::string(kMiB, 'x'));
  EXPECT_THAT(queue.advance(), testing::IsEmpty());
  const auto outcomes = queue.finish();
  ASSERT_EQ(outcomes.size(), 3U);
  EXPECT_THAT(outcomes[0].failure, testing::StartsWith("was stopped after"));
}

TEST(CommandQueue, WhatItPutsInTheBackgroundGoesOn) {
  const TemporaryFolder folder;
  const std::string mark = (folder.path() / "done").string();
  CommandQueue queue("(sleep 0.2; : > '" + mark + "') &", kPatientLimits);
  queue.add("");
  EXPECT_EQ(queue.finish().at(0).failure, "");
  for (int i = 0; i < 3000 && !fs::exists(mark); ++i) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_TRUE(fs::exists(mark));
}

}  // namespace
}  // namespace torchpulse
