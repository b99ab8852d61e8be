// The decoders on invented samples, among them the faults that users of other monitors have reported.
#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "apple/samples.h"
#include "sensors/apple/decode/residency.h"

namespace torchpulse::apple {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Optional;

constexpr int64_t kTicks = 24'000'000;

auto about(double value) { return Optional(DoubleNear(value, 1e-6)); }

Reading last_of(const std::vector<Json>& samples) { return replay(snapshot_of(samples)).back(); }

Json gpu_table(const std::vector<uint32_t>& frequencies) { return {{"voltage-states9", clock_table(frequencies)}}; }

Json statistics(const Json& values) { return {{"accelerator", {{"PerformanceStatistics", values}}}}; }

TEST(Clock, UnitGoesBySizeAndNotByChip) {
  for (const uint32_t frequency : {1'470'000'000U, 1'470'000U}) {
    EXPECT_THAT(after({residency({{"OFF", 1}, {"P1", 1}})}, gpu_table({0, frequency})).gpus[0].clock_mhz, about(1470));
  }
}

TEST(Clock, TableIsNeitherSortedNorRidOfRepeats) {
  const Json table = gpu_table({0, 900'000'000, 900'000'000, 1'200'000'000, 1'100'000'000});
  const GpuReading gpu =
      after({residency({{"OFF", 4}, {"P1", 0}, {"P2", 0}, {"P3", 3}, {"P4", 1}, {"P5", 0}})}, table).gpus[0];
  EXPECT_THAT(gpu.clock_mhz, about(1175));
  EXPECT_THAT(gpu.max_clock_mhz, about(1200));
  EXPECT_THAT(gpu.busy, about(0.5));
}

TEST(Clock, NeedsOnlyTheGpusTableAndGuessesNoOther) {
  const Json busy = residency({{"OFF", 1}, {"P1", 1}});
  const std::string table = clock_table({0, 338'000'000});
  EXPECT_THAT(after({busy}, {{"voltage-states9-sram", table}}).gpus[0].clock_mhz, about(338));
  for (const Json& pmgr : {Json(), Json{{"voltage-states5-sram", table}}, gpu_table({1, 1, 1}), gpu_table({0, 50'103}),
                           Json{{"voltage-states9", "00112233"}}}) {
    const Reading reading = after({busy}, pmgr);
    EXPECT_THAT(reason(reading, "gpu.clock_mhz"), HasSubstr("no clock table"));
    EXPECT_THAT(reading.gpus[0].busy, about(0.5));
  }
}

TEST(Clock, IsAbsentWhileIdleOrBeyondTheTable) {
  const Json table = gpu_table({0, 338'000'000});
  const Reading idle = after({residency({{"OFF", 9}, {"P1", 0}})}, table);
  EXPECT_EQ(idle.gpus[0].busy, 0.0);
  EXPECT_EQ(reason(idle, "gpu.clock_mhz"), "the GPU was idle");
  EXPECT_FALSE(after({residency({{"OFF", 9}, {"P1", 1}, {"P2", 1}})}, table).gpus[0].clock_mhz);
}

TEST(Busy, IdleStatesAreSkippedByNameAndOtherChannelsIgnored) {
  const Reading reading =
      after({residency({{"OFF", 0}, {"P1", 9}}, "BSTGPUPH"), residency({{"DOWN", 4}, {"IDLE", 5}, {"V0P4", 1}})},
            gpu_table({0, 338'000'000}));
  EXPECT_THAT(reading.gpus[0].busy, about(0.1));
  EXPECT_THAT(reading.gpus[0].clock_mhz, about(338));
}

TEST(Busy, ResidencyIsPreferredAndTheDriverIsTheFallback) {
  const auto with = [](const std::vector<StateResidency>& states) {
    Json sample = statistics({{"Device Utilization %", 100}});
    sample.update(ioreport({residency(states)}));
    return sample;
  };
  const Json start = with({{"OFF", 10}, {"P1", 10}});
  EXPECT_THAT(last_of({start, with({{"OFF", 17}, {"P1", 13}})}).gpus[0].busy, about(0.3));
  EXPECT_EQ(last_of({start}).gpus[0].busy, 1.0);
  EXPECT_EQ(last_of({start, start}).gpus[0].busy, 1.0);
  EXPECT_EQ(last_of({start, with({{"OFF", 1}, {"P1", 12}})}).gpus[0].busy, 1.0);
  EXPECT_EQ(last_of({start, with({{"OFF", INT64_MIN}, {"P1", 12}})}).gpus[0].busy, 1.0);
}

TEST(Busy, ClockAndPowerShowThatDisplayWorkIsLight) {
  const GpuReading gpu = after({residency({{"OFF", 33}, {"P1", 67}}), energy("GPU Energy", "nJ", 270'000'000)},
                               gpu_table({0, 338'000'000, 1'578'000'000}))
                             .gpus[0];
  EXPECT_THAT(gpu.busy, about(0.67));
  EXPECT_THAT(gpu.clock_mhz, about(338));
  EXPECT_THAT(gpu.power_w, about(0.27));
  EXPECT_FALSE(gpu.memory_used_bytes);
}

TEST(Throttle, IsKnownOnlyFromTheHeatCap) {
  EXPECT_FALSE(after({residency({{"OFF", 0}, {"P1", 9}})}).gpus[0].throttle);
  EXPECT_FALSE(after({residency({{"OFF", 60}, {"P3", 1}, {"NO_CLTM", 39}}, "GPU_CLTM")}).gpus[0].throttle.value().heat);
  EXPECT_TRUE(after({residency({{"NO_CLTM", 40}, {"P3", 60}}, "GPU_CLTM")}).gpus[0].throttle.value().heat);
}

TEST(Power, DiesAreSummedAndDuplicatesAreNot) {
  const Reading reading = after({energy("DIE_0_CPU Energy", "mJ", 3000), energy("DIE_1_CPU Energy", "mJ", 0),
                                 energy("DIE_0_PACC0_CPU", "mJ", 2000), energy("GPU0_0", "mJ", 7000),
                                 energy("GPU SRAM0_0", "mJ", 100), energy("GPU Energy", " nJ ", 6'900'000'000)});
  EXPECT_THAT(reading.host.cpu_power_w, about(3));
  EXPECT_THAT(reading.gpus[0].power_w, about(6.9));
}

TEST(Power, GpuFallsBackToItsOtherCounters) {
  EXPECT_THAT(after({energy("GPU Energy", "nJ", 0), energy("GPU0", "uJ", 7'000'000)}).gpus[0].power_w, about(7));
  Json base_m1 = energy("DRAM", "mJ", 500);
  base_m1.update({{"group", "PMP"}, {"subgroup", "Energy Counters"}});
  EXPECT_THAT(after({base_m1}).host.dram_power_w, about(0.5));
}

TEST(Power, StalledCountersAreAbsentAndNotZero) {
  for (const int64_t ticks : {int64_t{0}, kTicks}) {
    const auto at = [&](int second) {
      return ioreport({energy("CPU Energy", "mJ", 0, second * ticks), energy("ANE", "mJ", 0, second * ticks),
                       energy("DRAM", "mJ", 77, second * ticks),
                       energy("GPU Energy", "nJ", second * kSecond, second * kTicks)});
    };
    const Reading reading = last_of({at(1), at(2)});
    for (const char* name : {"host.cpu_power_w", "host.ane_power_w", "host.dram_power_w"}) {
      EXPECT_THAT(reason(reading, name), HasSubstr("stalled"));
    }
    EXPECT_THAT(reading.gpus[0].power_w, about(1));
  }
}

TEST(Power, ZeroIsTrueForARestingNeuralEngineAndAGpuThatIsOff) {
  const Reading reading = after({energy("CPU Energy", "mJ", 500), energy("ANE0", "mJ", 0),
                                 energy("GPU Energy", "nJ", 0), residency({{"OFF", 9}, {"P1", 0}})});
  EXPECT_EQ(reading.host.ane_power_w, 0.0);
  EXPECT_EQ(reading.gpus[0].power_w, 0.0);
  EXPECT_FALSE(after({energy("GPU Energy", "nJ", 0), residency({{"OFF", 9}, {"P1", 1}})}).gpus[0].power_w);
}

TEST(Power, BatchesGoByTheirPublicationTimeAndAreHeldUntilTheyStall) {
  std::vector<Json> samples;
  for (const int batch : {1, 1, 2, 2, 2, 2, 2, 2, 2}) {
    samples.push_back(ioreport({energy("CPU Energy", "mJ", batch * 20'000, batch * 2 * kTicks)}));
  }
  const std::vector<Reading> readings = replay(snapshot_of(samples));
  EXPECT_THAT(reason(readings[0], "host.cpu_power_w"), HasSubstr("not published"));
  for (size_t i = 1; i < 7; ++i) EXPECT_THAT(readings[i].host.cpu_power_w, about(10));
  EXPECT_THAT(reason(readings[7], "host.cpu_power_w"), HasSubstr("stalled"));
}

TEST(Power, BurstWithoutPublicationTimesIsSpreadOverThePause) {
  const auto at = [](int64_t count) { return ioreport({energy("CPU Energy", "mJ", count)}); };
  EXPECT_THAT(last_of({at(5), at(5), at(5), at(30'005)}).host.cpu_power_w, about(10));
}

TEST(Power, InvalidResetAbsurdAndUnknownAreAbsent) {
  const auto why = [](const char* unit, int64_t first, int64_t second) {
    return reason(last_of({ioreport({energy("ANE", unit, first)}), ioreport({energy("ANE", unit, second)})}),
                  "host.ane_power_w");
  };
  EXPECT_THAT(why("mJ", 5, INT64_MIN), HasSubstr("invalid"));
  EXPECT_THAT(why("mJ", INT64_MIN, 5), HasSubstr("two samples"));
  EXPECT_THAT(why("mJ", 5, 4), HasSubstr("reset"));
  EXPECT_THAT(why("mJ", 0, INT64_MAX), HasSubstr("absurd"));
  EXPECT_THAT(why("furlongs", 0, 5), HasSubstr("unit"));
}

TEST(Bandwidth, ComesFromTheGpusByteCountersAlone) {
  const auto traffic = [](const char* name, int64_t bytes) {
    return Json{{"group", "AMC Stats"}, {"name", name}, {"unit", "B"}, {"value", bytes}};
  };
  EXPECT_THAT(after({traffic("GFX DCS RD", 30e9), traffic("GFX DCS WR", 10e9), traffic("GFX RD", 30e9),
                     traffic("PCPU0 DCS RD", 5e9)})
                  .gpus[0]
                  .bandwidth_gb_s,
              about(40));
  EXPECT_FALSE(after({traffic("GFX DCS RD", 0)}).gpus[0].bandwidth_gb_s);
}

Json client(int id, int pid, const std::vector<int64_t>& times_ms) {
  Json usage = Json::array();
  for (const int64_t time : times_ms) usage.push_back({{"accumulatedGPUTime", time * kMillisecond}});
  return {{"id", id}, {"IOUserClientCreator", "pid " + std::to_string(pid) + ", a, b c"}, {"AppUsage", usage}};
}

std::vector<GpuProcess> processes(const std::vector<Json>& first, const std::vector<Json>& second) {
  return last_of({{{"clients", first}}, {{"clients", second}}}).gpus[0].processes;
}

TEST(Processes, QueuesAndClientsOfAPidAddUpAndTheBusiestIsFirst) {
  const auto found = processes({client(1, 5, {0}), client(2, 9, {100, 100}), client(3, 9, {7000}), client(4, 6, {})},
                               {client(1, 5, {50}), client(2, 9, {200, 300}), client(3, 9, {7100}), client(4, 6, {})});
  ASSERT_EQ(found.size(), 2U);
  EXPECT_EQ(found[0].pid, 9);
  EXPECT_EQ(found[0].name, "a, b c");
  EXPECT_THAT(found[0].busy, about(0.4));
  EXPECT_THAT(found[1].busy, about(0.05));
}

TEST(Processes, FallenNewGoneAndOverlappingClients) {
  EXPECT_FALSE(processes({client(1, 5, {900, 900})}, {client(1, 5, {950})})[0].busy);
  EXPECT_THAT(processes({client(1, 5, {900}), client(2, 5, {900})}, {client(2, 5, {1100})})[0].busy, about(0.2));
  EXPECT_THAT(processes({client(1, 5, {900})}, {client(2, 5, {300})})[0].busy, about(0.3));
  EXPECT_FALSE(processes({client(1, 5, {900})}, {client(2, 5, {90'000})})[0].busy);
  EXPECT_EQ(processes({client(1, 5, {0, 0})}, {client(1, 5, {900, 900})})[0].busy, 1.0);
  EXPECT_EQ(processes({client(1, 5, {70})}, {client(1, 5, {70})})[0].busy, 0.0);
  EXPECT_FALSE(processes({client(1, 5, {0})}, {client(1, 5, {9'000'000'000'000, 9'000'000'000'000})})[0].busy);
  EXPECT_FALSE(processes({client(1, 5, {})}, {client(1, 5, {})})[0].busy);
}

// The shares of a process whose total is `booked_ms(t)` at each whole second `t`.
std::vector<double> shares_over(int seconds, const std::function<int64_t(int)>& booked_ms) {
  std::vector<Json> samples;
  for (int second = 0; second <= seconds; ++second)
    samples.push_back({{"clients", std::vector{client(1, 5, {booked_ms(second)})}}});
  std::vector<double> shares;
  for (const Reading& reading : replay(snapshot_of(samples))) {
    if (const auto busy = reading.gpus.at(0).processes.at(0).busy) shares.push_back(*busy);
  }
  return shares;
}

TEST(Processes, TimeThatIsBookedAtTheEndOfALongBufferIsNotCutOff) {
  for (const int64_t buffer_ms : {700, 1500, 2500, 5000, 12'500}) {
    for (const int64_t period_ms : {buffer_ms, 2 * buffer_ms}) {
      const auto shares = shares_over(400, [=](int second) { return 1000 * second / period_ms * buffer_ms; });
      const double mean = std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(shares.size());
      EXPECT_NEAR(mean, period_ms == buffer_ms ? 1 : 0.5, 0.04) << buffer_ms << " of " << period_ms;
      EXPECT_THAT(shares, testing::Each(testing::Le(1)));
    }
  }
}

TEST(Processes, QueuesThatOverlapLeaveNoDebt) {
  // Idle for a minute, two queues at work for a minute, and then idle again.
  const auto shares = shares_over(130, [](int second) { return 2000 * std::clamp(second - 60, 0, 60); });
  EXPECT_THAT(std::vector(shares.end() - 6, shares.end()), testing::Each(0));
}

TEST(Temperature, ImplausibleSensorsAreDropped) {
  const auto with = [](const std::vector<float>& values) {
    Json keys = Json::array({{{"key", "TG0B"}, {"type", "flt "}, {"bytes", hex_of<float>({99})}}});
    for (const float value : values)
      keys.push_back({{"key", "Tg05"}, {"type", "flt "}, {"bytes", hex_of<float>({value})}});
    return last_of({{{"smc", keys}}});
  };
  EXPECT_THAT(with({0, 5, -4.5, 40, 50, 3e9, NAN}).gpus[0].temperature_c, about(45));
  EXPECT_THAT(reason(with({0, 5}), "gpu.temperature_c"), HasSubstr("plausible"));
}

TEST(Memory, KeysMatchExactlyAndMayExceed32BitsAndTheRam) {
  const GpuReading gpu =
      last_of({statistics({{"In use system memory (driver)", 0}, {"Alloc system memory", 533 * kGiB}})}).gpus[0];
  EXPECT_FALSE(gpu.memory_used_bytes);
  EXPECT_EQ(gpu.memory_allocated_bytes, 533 * kGiB);
}

TEST(Memory, WiredLimitStandsInForMetal) {
  Json snapshot = snapshot_of({Json::object()});
  snapshot["sysctl"]["iogpu.wired_limit_mb"] = "20480";
  EXPECT_EQ(replay(snapshot)[0].gpus[0].memory_limit_bytes, 20 * kGiB);
}

TEST(Host, CpuTicksMayWrap) {
  const auto at = [](uint32_t busy, uint32_t idle) {
    return Json{{"kernel", {{"cpu_busy_ticks", busy}, {"cpu_idle_ticks", idle}}}};
  };
  EXPECT_THAT(last_of({at(UINT32_MAX - 9, 0), at(10, 80)}).host.cpu_busy, about(0.2));
}

TEST(Absence, AbsurdValuesHaveAReason) {
  Json sample = statistics({{"Device Utilization %", 4000}, {"In use system memory", UINT64_MAX}});
  sample["accelerator"]["gpu-core-count"] = 0;
  sample["notify"]["com.apple.system.thermalpressurelevel"] = 5;
  const Reading reading = last_of({sample});
  for (const char* name : {"gpu.busy", "gpu.memory_used_bytes", "gpu.cores", "host.thermal_pressure"}) {
    EXPECT_THAT(reason(reading, name), HasSubstr("absurd")) << name;
  }
}

}  // namespace
}  // namespace torchpulse::apple
