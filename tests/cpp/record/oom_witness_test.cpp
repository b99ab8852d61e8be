#include "record/oom_witness.h"

#include <gtest/gtest.h>

#include "base/units.h"

namespace torchpulse {
namespace {

// The pressure has fallen by the time that the kill is seen.
bool blames_memory(const char* pressure, int64_t process_gib, int64_t seconds_before,
                   std::optional<int64_t> kills = std::nullopt, int64_t new_kills = 0) {
  OomWitness witness;
  witness.note({.host = {.memory_total_bytes = 8 * kGiB, .oom_kills = kills, .memory_pressure = pressure}},
               process_gib * kGiB);
  if (kills) *kills += new_kills;
  return witness.saw_kill(
      {.time_ns = seconds_before * kSecond, .host = {.oom_kills = kills, .memory_pressure = "normal"}});
}

TEST(OomWitness, OnAMacItIsThePressureJustBeforeTheKill) {
  EXPECT_TRUE(blames_memory("critical", 2, 1));
  EXPECT_TRUE(blames_memory("warning", 20, 1));
  EXPECT_FALSE(blames_memory("warning", 2, 1));
  EXPECT_FALSE(blames_memory("normal", 6, 1));
  EXPECT_FALSE(blames_memory("critical", 6, 60));
}

TEST(OomWitness, WhereTheKernelCountsOnlyTheCountMatters) {
  EXPECT_TRUE(blames_memory("normal", 1, 1, 4, 1));
  EXPECT_FALSE(blames_memory("critical", 7, 1, 4, 0));
}

}  // namespace
}  // namespace torchpulse
