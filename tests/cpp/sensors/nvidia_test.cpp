#include "sensors/nvidia/nvidia.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/units.h"
#include "sensors/nvidia/visible.h"

namespace torchpulse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Nvidia : public testing::Test {
 protected:
  // Set beforehand, so that later changes do not move the environment under the driver's thread.
  void SetUp() override {
    for (const char* name : {"FAKE_NVML_FAIL", "FAKE_NVML_HANG", "FAKE_NVML_ODD"}) setenv(name, "", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
  }

  static void nap() { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }

  void open(const char* library = FAKE_NVML) {
    source_ = open_nvidia(library);
    while (!source_->ready()) nap();
  }

  Reading read_once() {
    Reading reading{.time_ns = time_ns_ += kSecond};
    source_->read(reading);
    return reading;
  }

  // On a busy machine even the stand-in can miss its turn.
  Reading read() {
    Reading reading = read_once();
    for (; reason(reading, "gpu").ends_with("does not answer"); reading = read_once()) nap();
    return reading;
  }

  // The second, which has an interval behind it.
  Reading settled() {
    open();
    read();
    return read();
  }

  static std::string reason(const Reading& reading, const std::string& field) {
    for (const Absence& absence : reading.absent) {
      if (absence.reading == field) return absence.reason;
    }
    return "";
  }

  static std::set<std::string> lacking(const GpuReading& gpu) {
    std::set<std::string> fields;
    if (!gpu.busy) fields.insert("gpu.busy");
    if (!gpu.power_w) fields.insert("gpu.power_w");
    if (!gpu.clock_mhz) fields.insert("gpu.clock_mhz");
    if (!gpu.temperature_c) fields.insert("gpu.temperature_c");
    if (!gpu.memory_used_bytes) fields.insert("gpu.memory_used_bytes");
    if (!gpu.throttle) fields.insert("gpu.throttle");
    if (!gpu.sm_active) fields.insert("gpu.sm_active");
    if (!gpu.tensor_active) fields.insert("gpu.tensor_active");
    if (!gpu.processes.at(0).busy) fields.insert("gpu.processes.busy");
    return fields;
  }

  std::unique_ptr<Source> source_;
  int64_t time_ns_ = 0;
};

TEST_F(Nvidia, ReadsEverything) {
  const Reading reading = settled();
  ASSERT_EQ(reading.gpus.size(), 2U);
  const GpuReading& gpu = reading.gpus[0];
  EXPECT_EQ(gpu.name, "NVIDIA Stand-in 80GB");
  EXPECT_EQ(gpu.uuid, "ab000000-1111-2222-3333-444444444444");
  EXPECT_EQ(gpu.busy, 0.87);
  EXPECT_EQ(gpu.power_w, 412.5);
  EXPECT_EQ(gpu.power_limit_w, 700);
  EXPECT_EQ(gpu.clock_mhz, 1755);
  EXPECT_EQ(gpu.max_clock_mhz, 1980);
  EXPECT_EQ(gpu.temperature_c, 61);
  EXPECT_EQ(gpu.memory_used_bytes, 12 * kGiB);
  EXPECT_EQ(gpu.memory_limit_bytes, 80 * kGiB);
  EXPECT_EQ(gpu.sm_active, 0.64);
  EXPECT_EQ(gpu.tensor_active, 0.25);
  EXPECT_TRUE(gpu.throttle->heat && !gpu.throttle->power && !gpu.throttle->other);

  const GpuReading& idle = reading.gpus[1];
  EXPECT_EQ(idle.index, 1);
  EXPECT_FALSE(idle.throttle->heat || idle.throttle->power || idle.throttle->other);
  EXPECT_FALSE(idle.sm_active);
  EXPECT_EQ(reason(reading, "gpu.sm_active"), "this GPU does not report it");
}

TEST_F(Nvidia, ListsEachProcessOnceWithItsShare) {
  const auto processes = settled().gpus.at(0).processes;
  ASSERT_EQ(processes.size(), 2U);
  EXPECT_EQ(processes[0].pid, getpid());
  EXPECT_DOUBLE_EQ(*processes[0].busy, 0.8);
  EXPECT_EQ(processes[0].memory_bytes, 11 * kGiB);
  EXPECT_EQ(processes[1].busy, 0);
  EXPECT_FALSE(processes[1].memory_bytes);
#ifdef __linux__
  EXPECT_EQ(processes[0].name, "sensors_test");
#endif
  setenv("FAKE_NVML_ODD", "crowded", 1);
  EXPECT_EQ(read().gpus[0].processes.size(), 101U);
}

TEST_F(Nvidia, NoSampleMeansIdleOnlyOnAnIdleGpu) {
  setenv("FAKE_NVML_ODD", "idle", 1);
  EXPECT_EQ(settled().gpus.at(0).processes.at(0).busy, 0);
  setenv("FAKE_NVML_ODD", "unsampled", 1);
  EXPECT_FALSE(read().gpus.at(0).processes.at(0).busy);
}

TEST_F(Nvidia, EachReadingFailsAlone) {
  const std::set<std::string> activity = {"gpu.sm_active", "gpu.tensor_active"};
  const std::vector<std::pair<const char*, std::set<std::string>>> cases = {
      {"nvmlDeviceGetUtilizationRates", {"gpu.busy"}},
      {"nvmlDeviceGetPowerUsage", {"gpu.power_w"}},
      {"nvmlDeviceGetClockInfo", {"gpu.clock_mhz"}},
      {"nvmlDeviceGetTemperature", {"gpu.temperature_c"}},
      {"nvmlDeviceGetCurrentClocksThrottleReasons", {"gpu.throttle"}},
      {"nvmlDeviceGetProcessUtilization", {"gpu.processes.busy"}},
      {"nvmlGpmQueryDeviceSupport", activity},
      {"nvmlGpmSampleAlloc", activity},
      {"nvmlGpmSampleGet", activity},
      {"nvmlGpmMetricsGet", activity},
      {"nvmlDeviceGetMemoryInfo_v2", {}},
      {"nvmlDeviceGetComputeRunningProcesses_v2", {}},
      {"nvmlDeviceGetGraphicsRunningProcesses_v2", {}},
      {"nvmlDeviceGetName", {}},
      {"nvmlDeviceGetUUID", {}},
      {"nvmlDeviceGetMaxClockInfo", {}}};
  for (const auto& [function, fields] : cases) {
    setenv("FAKE_NVML_FAIL", function, 1);
    const Reading reading = settled();
    EXPECT_EQ(lacking(reading.gpus.at(0)), fields) << function;
    for (const std::string& field : fields) EXPECT_THAT(reason(reading, field), HasSubstr("GPU is lost")) << function;
  }
}

TEST_F(Nvidia, AbsurdValuesAreAbsent) {
  setenv("FAKE_NVML_ODD", "absurd", 1);
  const Reading reading = settled();
  EXPECT_THAT(lacking(reading.gpus.at(0)), ElementsAre("gpu.busy", "gpu.power_w", "gpu.temperature_c"));
  EXPECT_THAT(reason(reading, "gpu.temperature_c"), HasSubstr("511"));
}

TEST_F(Nvidia, SaysWhyThereIsNoGpu) {
  open("libno-such-driver.so");
  EXPECT_THAT(reason(read(), "gpu"), HasSubstr("no NVIDIA driver"));
  setenv("FAKE_NVML_FAIL", "nvmlInit_v2", 1);
  EXPECT_THAT(reason(settled(), "gpu"), HasSubstr("GPU is lost"));
  setenv("FAKE_NVML_FAIL", "", 1);
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  const Reading hidden = settled();
  EXPECT_THAT(hidden.gpus, IsEmpty());
  EXPECT_THAT(reason(hidden, "gpu"), HasSubstr("CUDA_VISIBLE_DEVICES"));
}

TEST_F(Nvidia, AHungDriverHoldsUpNoReadingAndMayRecover) {
  setenv("FAKE_NVML_HANG", "nvmlInit_v2", 1);
  source_ = open_nvidia(FAKE_NVML);
  EXPECT_THAT(reason(read(), "gpu"), HasSubstr("still starting"));
  setenv("FAKE_NVML_HANG", "nvmlDeviceGetPowerUsage", 1);
  while (!source_->ready()) nap();
  const Reading hung = read_once();
  EXPECT_THAT(reason(hung, "gpu"), HasSubstr("does not answer"));
  EXPECT_FALSE(hung.gpus.at(0).busy);
  setenv("FAKE_NVML_HANG", "", 1);
  EXPECT_EQ(read().gpus.at(0).power_w, 412.5);
}

#ifdef __GLIBC__
TEST_F(Nvidia, ExitNeitherWaitsForTheDriverNorCrashesInIt) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_while_hung = [this] {
    setenv("FAKE_NVML_HANG", "nvmlDeviceGetPowerUsage", 1);
    open();
    read_once();
    source_.reset();
    std::exit(7);
  };
  EXPECT_EXIT(exit_while_hung(), testing::ExitedWithCode(7), "");
}
#endif

TEST(VisibleGpus, FollowCudasRules) {
  std::vector<GpuReading> gpus = {{"A", "aa11"}, {"A", "aa22"}, {"A", "bb33"}};
  const auto visible = [&](const char* devices, bool bus_order = false) {
    return nvml::visible_gpus(gpus, {devices, bus_order});
  };
  EXPECT_THAT(nvml::visible_gpus(gpus, {}), ElementsAre(0, 1, 2));
  EXPECT_THAT(visible("2, 0"), ElementsAre(2, 0));
  EXPECT_THAT(visible("1,-1,2"), ElementsAre(1));
  EXPECT_THAT(visible("0,3,1"), ElementsAre(0));
  EXPECT_THAT(visible("GPU-b,GPU-aa22"), ElementsAre(2, 1));
  EXPECT_THAT(visible("MIG-1234"), ElementsAre(0, 1, 2));
  for (const char* nothing : {"", "-1", "none", "GPU-aa", "1,1"}) EXPECT_THAT(visible(nothing), IsEmpty()) << nothing;
  gpus[1].name = "B";
  EXPECT_THAT(visible("1"), ElementsAre(0, 1, 2));
  EXPECT_THAT(visible("1", true), ElementsAre(1));
}

}  // namespace
}  // namespace torchpulse
