// The fetch layer that ships, in this process, against the stand-in libraries.
#include "apple/samples.h"
#include "apple/stand_in/fixture.h"
#include "base/clock.h"
#include "sensors/apple/fetch/kernel.h"
#include "sensors/apple/mac_host.h"

namespace torchpulse::apple {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Fetch : public StandInMac {
 protected:
  // Two samples, a second apart, of every part that can be read.
  static Reading read_all() {
    Json snapshot = snapshot_of({Json::object(), Json::object()});
    for (const Part& part : all_parts()) {
      try {
        const std::unique_ptr<Fetcher> fetcher = part.open(Scope::decoded);
        for (int i = 0; i < 2; ++i) {
          stand_in::set_time_ns((100 + i) * kSecond);
          Json value = fetcher->read();
          (part.is_fact ? snapshot : snapshot["samples"][i])[part.name] = std::move(value);
        }
      } catch (const Unavailable& error) {
        snapshot["samples"][1]["problems"][part.name] = error.what();
      }
    }
    return replay(snapshot).back();
  }

  // The names of the absent readings. Each has a reason, and every other has the true value.
  static std::vector<std::string> absent_of(const Reading& reading) {
    std::vector<std::string> absent;
    for (const Observed& observed : observe(reading)) {
      if (observed.value) {
        EXPECT_NEAR(*observed.value, observed.truth, observed.truth * 1e-6) << observed.name;
      } else {
        EXPECT_NE(reason(reading, observed.name), "") << observed.name;
        absent.emplace_back(observed.name);
      }
    }
    return absent;
  }
};

TEST_F(Fetch, EveryReadingHasItsTrueValue) {
  const Reading reading = read_all();
  EXPECT_THAT(absent_of(reading), IsEmpty());
  EXPECT_EQ(reading.gpus[0].name, "Apple M0");
  EXPECT_EQ(reading.gpus[0].processes[0].pid, 4242);
  EXPECT_EQ(reading.host.cpu_cores, 2);
  EXPECT_NEAR(reading.host.cpu_busy.value(), 0.3, 1e-9);
  EXPECT_EQ(reading.host.memory_used_bytes, 64 * kGiB);
  EXPECT_EQ(reading.host.swap_used_bytes, kGiB);
  EXPECT_EQ(reading.host.memory_pressure, "warning");
}

TEST_F(Fetch, NothingLeaksOrIsReleasedTwiceOver10000Samples) {
  for (const Part& part : all_parts()) {
    const std::unique_ptr<Fetcher> fetcher = part.open(Scope::decoded);
    const int64_t held = stand_in::live_count();
    for (int i = 0; i < (part.is_fact ? 10 : 10'000); ++i) {
      fetcher->read();
      ASSERT_EQ(stand_in::live_count(), held) << part.name;
    }
  }
}

TEST_F(Fetch, EachCallInTurnGivesNullOrTheWrongType) {
  const auto functions = callers(true);
  ASSERT_GE(functions.size(), 66U);
  stand_in::set_quirks("sandbox");
  int with_effect = 0;
  for (const auto& entry : functions) {
    for (const char* mode : {":null", ":wrong"}) {
      SCOPED_TRACE(entry.first + mode);
      stand_in::set_fault(entry.first + mode);
      const Reading reading = read_all();
      with_effect += !absent_of(reading).empty();
      expect_clean();
      // A part of each kind of library stands for the rest.
      EXPECT_TRUE(entry.second.contains("notify") || reading.host.thermal_pressure);
      EXPECT_TRUE(entry.second.contains("kernel") || reading.host.memory_used_bytes);
      EXPECT_TRUE(entry.second.contains("accelerator") || reading.gpus[0].memory_used_bytes);
      EXPECT_TRUE(entry.second.contains("ioreport") || reading.gpus[0].power_w);
    }
  }
  EXPECT_GT(with_effect, 80);
}

TEST_F(Fetch, MissingLibrariesAreNamed) {
  setenv(kRootVariable, "/nowhere", 1);
  const Reading reading = read_all();
  EXPECT_EQ(absent_of(reading).size(), observe(reading).size());
  EXPECT_EQ(reason(reading, "host.thermal_pressure"), "cannot load /usr/lib/libSystem.B.dylib");
}

TEST_F(Fetch, MissingFunctionIsNamed) {
  EXPECT_THAT([] { Library{kIoKitPath}["IOGone"]; }, testing::ThrowsMessage<Unavailable>("this macOS lacks IOGone"));
}

TEST_F(Fetch, VirtualMachineHasNoSmcAndStillGivesTheRest) {
  stand_in::set_quirks("vm");
  const Reading reading = read_all();
  EXPECT_THAT(absent_of(reading),
              ElementsAre("gpu.clock_mhz", "gpu.max_clock_mhz", "gpu.power_w", "gpu.bandwidth_gb_s",
                          "gpu.temperature_c", "host.cpu_power_w", "host.ane_power_w", "host.dram_power_w"));
  EXPECT_EQ(reason(reading, "gpu.temperature_c"), "this machine has no AppleSMC driver");
}

TEST_F(Fetch, RefusedBandwidthGroupCostsOnlyBandwidth) {
  stand_in::set_quirks("refuses-bandwidth");
  EXPECT_THAT(absent_of(read_all()), ElementsAre("gpu.bandwidth_gb_s"));
}

TEST_F(Fetch, TablesOnPmgrChildTemperatureOnHidAndMetalOverSshOrInASandbox) {
  for (const char* quirk : {"m6", "macos13", "ssh", "sandbox"}) {
    stand_in::set_quirks(quirk);
    EXPECT_THAT(absent_of(read_all()), IsEmpty()) << quirk;
  }
  stand_in::set_quirks("ssh sandbox");
  EXPECT_EQ(reason(read_all(), "gpu.memory_limit_bytes"), "Metal offers no device");
}

TEST_F(Fetch, ChannelsAndSmcKeysAreListedOnce) {
  stand_in::take_calls();
  const auto ioreport = open_ioreport(Scope::decoded), smc = open_smc(Scope::decoded);
  const int64_t scan = stand_in::call_count("IOConnectCallStructMethod");
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(ioreport->read().size(), 6U);
    smc->read();
  }
  EXPECT_EQ(stand_in::call_count("IOReportCopyAllChannels"), 1);
  EXPECT_EQ(stand_in::call_count("IOConnectCallStructMethod") - scan, 10 * 2);
}

TEST_F(Fetch, HostOf256GbReadsItsMemoryAlsoWhereTheStatisticsGrew) {
  for (const char* quirk : {"", "macos27"}) {
    stand_in::set_quirks(quirk);
    Reading reading;
    open_mac_host()->read(reading);
    EXPECT_EQ(reading.host.cpu_name, "Apple M0");
    EXPECT_EQ(reading.host.memory_total_bytes, 256 * kGiB);
    EXPECT_EQ(reading.host.memory_used_bytes, 64 * kGiB) << quirk;
  }
}

TEST_F(Fetch, UsedMemoryIsInTheKernelsPagesAndNotInRosettas) {
  ASSERT_EQ(KernelCalls().sysctl_number("hw.pagesize"), 4096);
  EXPECT_EQ(read_all().host.memory_used_bytes, 64 * kGiB);
}

TEST_F(Fetch, HostWhoseStatisticsFailKeepsItsOtherReadings) {
  stand_in::set_fault("host_statistics64:null");
  Reading reading;
  open_mac_host()->read(reading);
  EXPECT_EQ(reason(reading, "host.memory_used_bytes"), "macOS does not give the memory in use");
  EXPECT_EQ(reading.host.swap_used_bytes, kGiB);
}

TEST_F(Fetch, ProcessTimesAreTicksAndItsWorkersAreCounted) {
  const ProcessReading process = read_mac_process(100).value();
  EXPECT_EQ(process.cpu_time_ns, 3 * kSecond);
  EXPECT_EQ(process.memory_bytes, 5 * kGiB);
  EXPECT_EQ(process.peak_memory_bytes, 6 * kGiB);
  EXPECT_THAT(process.descendants, ElementsAre(101, 102, 103));
  EXPECT_EQ(process.workers_memory_bytes, 2 * kMiB);
  EXPECT_FALSE(read_mac_process(102));
  EXPECT_FALSE(read_mac_process(999));
  stand_in::set_fault("proc_listpids:null");
  EXPECT_THAT(read_mac_process(100).value().descendants, IsEmpty());
}

TEST_F(Fetch, TheStandInNoticesASecondRelease) {
  const Library library(kCoreFoundationPath);
  const void* (*create)(const void*, const char*, uint32_t) = library["CFStringCreateWithCString"];
  void (*release)(const void*) = library["CFRelease"];
  const void* text = create(nullptr, "text", 0x08000100);
  EXPECT_EQ(stand_in::live_count(), 1);
  release(text);
  release(text);
  EXPECT_THAT(stand_in::take_misuses(), ElementsAre("release of a released object"));
}

}  // namespace
}  // namespace torchpulse::apple
