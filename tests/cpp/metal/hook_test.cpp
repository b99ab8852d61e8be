// The hook on Metal's command buffers, against the stand-in for Metal.
#ifdef STAND_IN_MAC

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "apple/stand_in/metal.h"
#include "base/apple_paths.h"
#include "base/clock.h"
#include "trace/metal_hook.h"

namespace torchpulse {
namespace {

namespace metal = trace::metal;
using testing::AllOf;
using testing::ElementsAre;
using testing::ExitedWithCode;
using testing::Field;
using testing::Ge;
using testing::IsEmpty;
using testing::Le;

// A stamp passes through a double of seconds.
auto ran(int64_t start_ns, int64_t end_ns) {
  const auto near = [](int64_t time_ns) { return AllOf(Ge(time_ns - 8), Le(time_ns + 8)); };
  return AllOf(Field(&metal::Buffer::start_ns, near(start_ns)), Field(&metal::Buffer::end_ns, near(end_ns)));
}

auto labelled(uint64_t label) { return Field(&metal::Buffer::label, label); }

void* commit_labelled(uint64_t label) {
  metal::set_label(label);
  return stand_in_commit_held();
}

void end_now(void* buffer, int64_t error = 0) {
  const int64_t time_ns = now_ns();
  stand_in_report(buffer, time_ns, time_ns + 100, error);
}

class MetalHook : public testing::Test {
 protected:
  void SetUp() override {
    setenv(apple::kRootVariable, STAND_IN_MAC, 1);
    ASSERT_EQ(metal::watch(), "");
    missed_before_ = metal::missed();
  }
  void TearDown() override { EXPECT_EQ(metal::oldest_commit_ns(), 0); }
  int64_t newly_missed() const { return metal::missed() - missed_before_; }

 private:
  int64_t missed_before_ = 0;
};

TEST_F(MetalHook, GivesABufferItsTimesAndTheLabelAtItsCommit) {
  const int64_t before_ns = now_ns();
  void* buffer = commit_labelled(7);
  const int64_t after_ns = now_ns();
  metal::set_label(8);
  stand_in_report(buffer, after_ns + 1000, after_ns + 5000, 0);
  EXPECT_THAT(metal::take_ended(),
              ElementsAre(AllOf(ran(after_ns + 1000, after_ns + 5000), labelled(7), Field(&metal::Buffer::error, 0),
                                Field(&metal::Buffer::commit_ns, AllOf(Ge(before_ns), Le(after_ns))))));
  EXPECT_THAT(metal::take_ended(), IsEmpty());
}

TEST_F(MetalHook, ALateBufferHoldsBackThoseAfterIt) {
  void* first = commit_labelled(1);
  const int64_t between_ns = now_ns();
  void* late = commit_labelled(2);
  const int64_t after_ns = now_ns();
  end_now(commit_labelled(3));
  end_now(first);
  EXPECT_THAT(metal::take_ended(), ElementsAre(labelled(1)));
  EXPECT_THAT(metal::oldest_commit_ns(), AllOf(Ge(between_ns), Le(after_ns)));
  stand_in_report(late, after_ns, after_ns + 100, 0);
  EXPECT_THAT(metal::take_ended(), ElementsAre(AllOf(labelled(2), ran(after_ns, after_ns + 100)), labelled(3)));
}

TEST_F(MetalHook, OverlappingBuffersKeepTheirOwnTimes) {
  void *outer = stand_in_commit_held(), *inner = stand_in_commit_held();
  const int64_t time_ns = now_ns();
  stand_in_report(inner, time_ns + 200, time_ns + 300, 0);
  stand_in_report(outer, time_ns + 100, time_ns + 900, 0);
  EXPECT_THAT(metal::take_ended(), ElementsAre(ran(time_ns + 100, time_ns + 900), ran(time_ns + 200, time_ns + 300)));
}

TEST_F(MetalHook, StampsThatCannotBeTrueAreLeftOut) {
  const auto seen_with = [](auto stamps_at) {
    void* buffer = stand_in_commit_held();
    const auto [start_ns, end_ns] = stamps_at(now_ns());
    stand_in_report(buffer, start_ns, end_ns, 0);
    return metal::take_ended();
  };
  const auto untimed = ElementsAre(ran(0, 0));
  EXPECT_THAT(seen_with([](int64_t) { return std::pair(0, 0); }), untimed);
  EXPECT_THAT(seen_with([](int64_t now) { return std::pair(0, now); }), untimed);
  EXPECT_THAT(seen_with([](int64_t now) { return std::pair(now, 0); }), untimed);
  EXPECT_THAT(seen_with([](int64_t now) { return std::pair(now + 500, now); }), untimed);
  EXPECT_THAT(seen_with([](int64_t now) { return std::pair(now / 2, now); }), untimed);
  EXPECT_THAT(seen_with([](int64_t now) { return std::pair(now, now + 3600 * kSecond); }), untimed);
}

TEST_F(MetalHook, AFailedBufferHasItsCode) {
  end_now(stand_in_commit_held(), 8);
  end_now(stand_in_commit_held(), -5);
  end_now(stand_in_commit_held());
  const auto error = [](int64_t code) { return Field(&metal::Buffer::error, code); };
  EXPECT_THAT(metal::take_ended(), ElementsAre(error(8), error(-1), error(0)));
}

TEST_F(MetalHook, OnceStoppedItLeavesNewBuffersAloneAndSeesTheOthersEnd) {
  void* earlier = commit_labelled(1);
  metal::stop();
  end_now(commit_labelled(2));
  end_now(earlier);
  ASSERT_EQ(metal::watch(), "");
  end_now(commit_labelled(3));
  EXPECT_THAT(metal::take_ended(), ElementsAre(labelled(1), labelled(3)));
}

TEST_F(MetalHook, WithoutAReaderItCountsWhatItMissesAndThenRecovers) {
  uint64_t commits = 0;
  while (newly_missed() < 10 && commits < 1'000'000) end_now(commit_labelled(commits++));
  const std::vector<metal::Buffer> ended = metal::take_ended();
  ASSERT_EQ(ended.size(), commits - 10);
  EXPECT_EQ(ended.front().label, 0u);
  EXPECT_EQ(ended.back().label, commits - 11);
  end_now(commit_labelled(5));
  EXPECT_THAT(metal::take_ended(), ElementsAre(labelled(5)));
  EXPECT_EQ(newly_missed(), 10);
}

// More buffers than the hook has room for, and each is known by its code. Half end on the driver's thread.
TEST_F(MetalHook, ManyThreadsCommitAndEndBuffersWhileOneReads) {
  constexpr int kThreads = 4, kBuffers = 40'000, kMostUnread = 256;
  std::atomic<int> next = 0, read = 0;
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&] {
      for (int number = ++next; number <= kBuffers; number = ++next) {
        while (number - read > kMostUnread) usleep(50);
        if (number % 2 == 0) stand_in_commit(0, 0, 1, number);
        if (number % 2 == 1) end_now(stand_in_commit_held(), number);
      }
    });
  }
  std::vector<int64_t> codes, expected(kBuffers);
  for (const int64_t deadline_ns = now_ns() + 120 * kSecond; read < kBuffers && now_ns() < deadline_ns; usleep(50)) {
    for (const metal::Buffer& buffer : metal::take_ended()) codes.push_back(buffer.error);
    const int64_t oldest_ns = metal::oldest_commit_ns();
    EXPECT_LE(oldest_ns, now_ns());
    read = static_cast<int>(codes.size());
  }
  read = kBuffers;
  for (std::thread& thread : threads) thread.join();
  std::sort(codes.begin(), codes.end());
  std::iota(expected.begin(), expected.end(), 1);
  EXPECT_TRUE(codes == expected) << codes.size() << " were read";
  EXPECT_EQ(newly_missed(), 0);
}

// The reader would take it that a window is whole, or that the process may end.
TEST_F(MetalHook, ABufferIsNeverOutOfSightWhileItEnds) {
  int unseen = 0;
  for (int i = 0; i < 5000; ++i) {
    stand_in_commit(0, 0, 1, 0);
    for (int tries = 1; metal::take_ended().empty(); ++tries) {
      unseen += metal::oldest_commit_ns() == 0;
      if (tries % 4096 == 0) std::this_thread::yield();
    }
  }
  EXPECT_EQ(unseen, 0);
}

TEST_F(MetalHook, AForkedChildFollowsNothingAndItsParentGoesOn) {
  void* in_flight = commit_labelled(1);
  const pid_t child = fork();
  if (child == 0) {
    end_now(commit_labelled(2));
    end_now(in_flight);
    _exit(static_cast<int>(metal::take_ended().size()));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(ExitedWithCode(1)(status)) << status;
  end_now(in_flight);
  end_now(commit_labelled(3));
  EXPECT_THAT(metal::take_ended(), ElementsAre(labelled(1), labelled(3)));
}

// The hook is installed for good, so each of these has a process of its own.
class MetalHookAlone : public testing::Test {
 protected:
  void SetUp() override {
    testing::GTEST_FLAG(death_test_style) = "threadsafe";
    setenv(apple::kRootVariable, STAND_IN_MAC, 1);
  }

  [[noreturn]] static void prove_with(const char* variable, const char* value) {
    setenv(variable, value, 1);
    const std::string obstacle = metal::prove();
    std::fprintf(stderr, "[%s] %s", obstacle.c_str(), stand_in_is_hooked() ? "hooked" : "untouched");
    _exit(0);
  }

  // Handlers that are registered first run last, after the destructors of whatever the hook has made.
  [[noreturn]] static void exit_with_buffers_in_flight() {
    static void* held = nullptr;
    std::atexit([] {
      end_now(held);
      end_now(stand_in_commit_held());
      std::fprintf(stderr, "%zu ended", metal::take_ended().size());
    });
    metal::watch();
    held = stand_in_commit_held();
    stand_in_commit_held();
    for (int i = 0; i < 2000; ++i) stand_in_commit(0, 0, now_ns() + i * 10 * kMicrosecond, 0);
    std::exit(0);
  }
};

TEST_F(MetalHookAlone, TheProcessExitsWithBuffersInFlight) {
  EXPECT_EXIT(exit_with_buffers_in_flight(), ExitedWithCode(0), "^1 ended$");
}

TEST_F(MetalHookAlone, TheProofPassesOnlyWithTrueTimes) {
  EXPECT_EXIT(prove_with("MTL_DEBUG_LAYER", "0"), ExitedWithCode(0), "\\[\\] hooked");
  EXPECT_EXIT(prove_with("STAND_IN_METAL", "no-times"), ExitedWithCode(0), "no true times");
  EXPECT_EXIT(prove_with("STAND_IN_METAL", "crash"), testing::KilledBySignal(SIGABRT), "");
}

TEST_F(MetalHookAlone, ItReplacesNothingInAMetalThatItDoesNotKnow) {
  EXPECT_EXIT(prove_with("STAND_IN_METAL", "changed"), ExitedWithCode(0), "has changed\\] untouched");
  EXPECT_EXIT(prove_with("MTL_DEBUG_LAYER", "1"), ExitedWithCode(0), "MTL_DEBUG_LAYER is set.*untouched");
  EXPECT_EXIT(prove_with(apple::kRootVariable, STAND_IN_MAC "/absent"), ExitedWithCode(0), "lacks .*untouched");
}

}  // namespace
}  // namespace torchpulse

#endif
