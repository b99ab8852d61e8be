#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "base/clock.h"
#include "base/process.h"
#include "base/units.h"
#include "sensors/host/linux_host.h"
#include "sensors/host/process_reader.h"

namespace torchpulse {
namespace {

using testing::Contains;
using testing::ElementsAre;

TEST(Machine, ReadsThisHost) {
  const HostReading host = Machine().read_settled(50 * kMillisecond).host;
  EXPECT_GE(host.cpu_cores, 1);
  EXPECT_GT(host.memory_used_bytes, 0);
  EXPECT_LT(host.memory_used_bytes, host.memory_total_bytes);
  EXPECT_NE(host.cpu_name, "");
}

TEST(ReadProcess, SeesThisProcessAndItsChild) {
  Child child({.words = {"sleep", "60"}});
  const std::vector<char> ballast(64 * kMiB, 1);
  const auto reading = read_process(getpid());
  ASSERT_TRUE(reading);
  EXPECT_GT(reading->memory_bytes, std::ssize(ballast) * ballast.back());
  EXPECT_THAT(reading->descendants, Contains(child.pid()));
  child.signal(SIGKILL);
  child.wait();
  EXPECT_FALSE(read_process(child.pid()));
}

#ifdef __linux__

class FakeRoot : public testing::Test {
 protected:
  void SetUp() override {
    put("proc/cpuinfo", "processor\t: 0\nmodel\t\t: 85\nmodel name\t: Test CPU @ 3GHz\n");
    put("proc/self/status", "Name:\ttop\nCpus_allowed_list:\t0-63\n");
    put("sys/devices/system/cpu/online", "0-3\n");
    put("proc/meminfo",
        "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable: 12582912 kB\nSwapTotal: 2048 kB\nSwapFree: 1024 kB\n");
    put("proc/vmstat", "oom_killer 9\noom_kill 4\n");
  }

  void put(const std::string& name, const std::string& text) {
    fs::create_directories((root_.path() / name).parent_path());
    write_file(root_.path() / name, text);
  }

  Reading read() {
    if (!host_) host_.emplace(root_.path());
    Reading reading{.time_ns = time_ns_ += kSecond};
    host_->read(reading);
    return reading;
  }

  void put_worker(int pid, int64_t anonymous_mib) {
    const int64_t pages = anonymous_mib * kMiB / sysconf(_SC_PAGESIZE);
    put("proc/" + std::to_string(pid) + "/statm", "999999 " + std::to_string(pages + 50) + " 50 1 0 1 0\n");
  }

  TemporaryFolder root_;
  std::optional<procfs::LinuxHost> host_;
  int64_t time_ns_ = 0;
};

TEST_F(FakeRoot, ABareMachine) {
  put("proc/stat", "cpu  100 0 100 700 100 0 0 0 50 0\nintr 1\n");
  EXPECT_FALSE(read().host.cpu_busy);
  put("proc/stat", "cpu  120 0 105 770 105 0 0 0 70 0\nintr 1\n");
  put("proc/pressure/memory", "some avg10=12.50 avg60=0.00 total=1\nfull avg10=9.99 avg60=0.00 total=1\n");
  const Reading reading = read();
  EXPECT_EQ(reading.host.cpu_name, "Test CPU @ 3GHz");
  EXPECT_EQ(reading.host.cpu_cores, 4);
  EXPECT_EQ(reading.host.cpu_busy, 0.25);
  EXPECT_EQ(reading.host.memory_total_bytes, 16 * kGiB);
  EXPECT_EQ(reading.host.memory_used_bytes, 4 * kGiB);
  EXPECT_EQ(reading.host.swap_used_bytes, kMiB);
  EXPECT_EQ(reading.host.oom_kills, 4);
  EXPECT_EQ(reading.host.memory_pressure, "warning");
  EXPECT_TRUE(reading.absent.empty());
}

TEST_F(FakeRoot, OnlyTheAllowedCoresCount) {
  put("proc/self/status", "Cpus_allowed_list:\t1,3\n");
  put("proc/stat", "cpu 0 0 0 4\ncpu0 0 0 0 1\ncpu1 0 0 0 1\ncpu2 0 0 0 1\ncpu3 0 0 0 1\n");
  read();
  put("proc/stat", "cpu 150 0 0 254\ncpu0 0 0 0 101\ncpu1 100 0 0 1\ncpu2 0 0 0 101\ncpu3 50 0 0 51\n");
  const HostReading host = read().host;
  EXPECT_EQ(host.cpu_cores, 2);
  EXPECT_EQ(host.cpu_busy, 0.75);
}

TEST_F(FakeRoot, TheLimitsOfAGroupAboveApply) {
  put("proc/self/cgroup", "0::/job/step\n");
  put("sys/fs/cgroup/job/step/memory.max", "max\n");
  put("sys/fs/cgroup/job/step/memory.events", "oom 3\noom_kill 2\noom_group_kill 0\n");
  put("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  put("sys/fs/cgroup/job/memory.max", "8000\n");
  put("sys/fs/cgroup/job/memory.current", "7000\n");
  put("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file 1500\nactive_file 500\n");
  put("sys/fs/cgroup/job/cpu.max", "150000 100000\n");
  put("sys/fs/cgroup/job/cpu.stat", "usage_usec 0\n");
  read();
  put("sys/fs/cgroup/job/cpu.stat", "usage_usec 750000\n");
  const HostReading host = read().host;
  EXPECT_EQ(host.memory_total_bytes, 8000);
  EXPECT_EQ(host.memory_used_bytes, 5000);
  EXPECT_EQ(host.oom_kills, 2);
  EXPECT_EQ(host.cpu_cores, 2);
  EXPECT_EQ(host.cpu_busy, 0.5);
}

TEST_F(FakeRoot, AContainerOfTheFirstVersionHasItsGroupAtTheTop) {
  put("proc/self/cgroup", "0::/\n4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n");
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", "7000\n");
  put("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 1000\n");
  put("sys/fs/cgroup/memory/memory.oom_control", "oom_kill_disable 0\noom_kill 1\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpuacct/cpuacct.usage", "0\n");
  read();
  put("sys/fs/cgroup/cpuacct/cpuacct.usage", "250000000\n");
  const HostReading host = read().host;
  EXPECT_EQ(host.memory_used_bytes, 6000);
  EXPECT_EQ(host.oom_kills, 1);
  EXPECT_EQ(host.cpu_cores, 1);
  EXPECT_EQ(host.cpu_busy, 0.25);
}

TEST_F(FakeRoot, WhatASandboxHidesIsAbsentWithAReason) {
  put("proc/self/cgroup", "4:memory:/\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  put("proc/stat", "cpu  0 0 0 0 0 0 0 0 0 0\n");
  put("proc/meminfo", "MemTotal: 1024 kB\nMemAvailable: lots\n");
  read();
  const Reading reading = read();
  EXPECT_EQ(reading.host.memory_total_bytes, kMiB);
  EXPECT_FALSE(reading.host.cpu_busy || reading.host.memory_used_bytes || reading.host.swap_used_bytes);
  EXPECT_EQ(reading.absent.size(), 4U);
}

TEST_F(FakeRoot, WorkersCountWithoutThePagesTheyShare) {
  put("proc/10/status", "VmHWM:\t 3072 kB\nVmRSS:\t 2048 kB\n");
  put("proc/10/stat", "10 (a) b (c) S 1 1 1 0 -1 0 0 0 0 0 150 50 7 7 20 0 1\n");
  put("proc/10/task/10/children", "11 " + std::to_string(getpid()));
  put_worker(getpid(), 1000);  // the recorder, as under torchpulse.record()
  put("proc/10/task/15/children", "12 ");
  put("proc/12/task/12/children", "13 ");
  put("proc/11/smaps_rollup", "Rss: 1 kB\nPrivate_Clean: 1024 kB\nPrivate_Dirty: 9216 kB\n");
  for (const int pid : {11, 12, 13}) put_worker(pid, 1000);
  procfs::ProcessReader reader(root_.path() / "proc");
  auto reading = reader.read(10, kSecond).value();
  EXPECT_EQ(reading.memory_bytes, 2 * kMiB);
  EXPECT_EQ(reading.peak_memory_bytes, 3 * kMiB);
  EXPECT_EQ(reading.cpu_time_ns, 200 * kSecond / sysconf(_SC_CLK_TCK));
  EXPECT_THAT(reading.descendants, ElementsAre(11, 12, 13));
  EXPECT_EQ(reading.workers_memory_bytes, 10 * kMiB);

  // With no time for dear work, growth, a new child and a death are still seen.
  put_worker(11, 1030);
  put_worker(14, 1000);
  put("proc/10/task/10/children", "11 14 ");
  put("proc/13/statm", "0 0 0 0 0 0 0\n");
  reading = reader.read(10, kSecond).value();
  EXPECT_THAT(reading.descendants, ElementsAre(11, 12, 14));
  EXPECT_EQ(reading.workers_memory_bytes, 40 * kMiB);

  put("proc/10/status", "State:\tZ (zombie)\n");
  EXPECT_FALSE(reader.read(10, 2 * kSecond));
}

#endif

}  // namespace
}  // namespace torchpulse
