// Output recorded on real Macs, put into snapshots and replayed. The recordings are other people's, so they are read
// from the folder apple-dumps under TORCHPULSE_SHARED and are no part of this repository.
#include <gmock/gmock.h>

#include <cmath>
#include <regex>

#include "apple/samples.h"
#include "base/process.h"
#include "sensors/apple/decode/residency.h"
#include "sensors/apple/decode/temperature.h"

namespace torchpulse::apple {
namespace {

using testing::ElementsAre;
using Matches = std::vector<std::vector<std::string>>;

Matches find_all(const std::string& text, const std::string& pattern) {
  Matches matches;
  const std::regex expression(pattern);
  for (std::sregex_iterator match(text.begin(), text.end(), expression), end; match != end; ++match) {
    matches.emplace_back(match->begin() + 1, match->end());
  }
  return matches;
}

std::string find_one(const std::string& text, const std::string& pattern) {
  return find_all(text, pattern).at(0).at(0);
}

std::vector<uint32_t> words_in(const std::string& text) {
  std::vector<uint32_t> words;
  for (const auto& word : find_all(text, R"((\d+))")) words.push_back(static_cast<uint32_t>(std::stoul(word[0])));
  return words;
}

std::vector<double> clocks_in(const std::string& hex) {
  StaticInfo facts;
  parse_facts({{"pmgr", {{"table", hex}}}}, facts);
  return decode_clock_table(facts.pmgr["table"]);
}

class Recordings : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::is_directory(folder_)) GTEST_SKIP() << "the recordings are not at " << folder_;
  }

  std::string load(const std::string& name) const { return read_file(folder_ / name, kMiB); }

  // Each channel in a list of names and units draws 0.25 W more than the one before; `watts` gets that by name.
  Reading replay_channel_list(const std::string& name, std::map<std::string, double>& watts) const {
    const std::map<std::string, double> per_joule = {{"mJ", 1e3}, {"uJ", 1e6}, {"nJ", 1e9}};
    std::vector<Json> channels;
    for (const auto& line : find_all(load(name), "\n([^\t\n]+)\t(.J)")) {
      watts[line[0]] = 0.25 * static_cast<double>(channels.size() + 1);
      channels.push_back(energy(line[0], line[1], std::llround(watts[line[0]] * per_joule.at(line[1]))));
    }
    watts["count"] = static_cast<double>(channels.size());
    return after(channels);
  }

  // powermetrics prints what it decoded itself, so its ladder and shares are put back into raw form.
  static GpuReading replay_ladder(const std::vector<std::pair<double, double>>& mhz_and_time, double idle, int64_t mj,
                                  int64_t interval_ns) {
    std::vector<uint32_t> table = {0};
    std::vector<StateResidency> states = {{"OFF", std::llround(idle)}};
    for (const auto& [mhz, time] : mhz_and_time) {
      states.push_back({"P" + std::to_string(table.size()), std::llround(time)});
      table.push_back(static_cast<uint32_t>(mhz * 1e6));
    }
    return after({residency(states), energy("GPU", "mJ", mj)}, {{"voltage-states9", clock_table(table)}}, interval_ns)
        .gpus[0];
  }

  GpuReading replay_powermetrics(const std::string& name, int64_t milliwatts) const {
    const std::string text = load(name);
    const double busy = std::stod(find_one(text, R"(active residency: +([\d.]+)%)"));
    std::vector<std::pair<double, double>> ladder;
    // Its shares of single states are rounded; in both recordings one state has all the time.
    for (const auto& step : find_all(text, R"((\d+) ?MHz: +([\d.]+)%)")) {
      ladder.emplace_back(std::stod(step[0]), std::stod(step[1]) > 0 ? busy * 100 : 0);
    }
    return replay_ladder(ladder, (100 - busy) * 100, milliwatts, kSecond);
  }

  Json m5_pro_tables() const {
    Json tables;
    for (const auto& table : find_all(load("m5pro-voltage-states.txt"), R"(=== (\S+).*\n.*\n +raw: (.*))")) {
      tables[table[0]] = hex_of(words_in(table[1]));
    }
    return tables;
  }

 private:
  const fs::path folder_ =
      fs::path(environment_variable("TORCHPULSE_SHARED").value_or(TORCHPULSE_SOURCE_DIR "/../shared")) / "apple-dumps";
};

TEST_F(Recordings, AcceleratorStatistics) {
  const std::vector<std::tuple<std::string, std::string, std::optional<int>, double, int64_t, int64_t>> expected = {
      {"m1x-macos12-agx.txt", "Apple GPU", std::nullopt, 0.02, 1214005248, 340983808},
      {"m4-agx.txt", "Apple M4", 10, 0.17, 4597121024, 430571520},
      {"m5pro-agx.txt", "Apple M5 Pro", 16, 0.33, 4082434048, 1210236928}};
  for (const auto& [file, name, cores, busy, allocated, used] : expected) {
    Json accelerator;
    for (auto property : find_all(load(file), R"re("(model|gpu-core-count|PerformanceStatistics)" = (.*))re")) {
      std::replace(property[1].begin(), property[1].end(), '=', ':');
      accelerator[property[0]] = Json::parse(property[1]);
    }
    const GpuReading gpu = replay(snapshot_of({{{"accelerator", accelerator}}}))[0].gpus[0];
    EXPECT_EQ(std::tie(gpu.name, gpu.cores, gpu.busy, gpu.memory_allocated_bytes, gpu.memory_used_bytes),
              std::tie(name, cores, busy, allocated, used));
  }
}

TEST_F(Recordings, GpuTimeOfAProcess) {
  const std::string client = load("m3-appusage.txt");
  const auto sample = [&](int64_t time_ns, const Matches& queues) {
    Json entry = {{"id", 1}, {"IOUserClientCreator", find_one(client, R"re(Creator" = "(.*)")re")}};
    for (const auto& queue : queues) entry["AppUsage"].push_back({{"accumulatedGPUTime", std::stoll(queue[1])}});
    return Json{{"time_ns", time_ns}, {"clients", Json::array({entry})}};
  };
  const std::string pattern = R"(lastSubmittedTime"=(\d+),"accumulatedGPUTime"=(\d+))";
  const Matches queues = find_all(client, pattern), reads = find_all(load("m3-appusage-two-reads.txt"), pattern);
  ASSERT_EQ(queues.size(), 4U);
  const GpuProcess total =
      replay(snapshot_of({sample(0, {{"0", "0"}}), sample(2 * 91625276974166, queues)}))[0].gpus[0].processes.at(0);
  EXPECT_EQ(std::tie(total.pid, total.name, total.busy), std::tuple(669, "WindowServer", 0.5));
  const Reading reading = replay(
      snapshot_of({sample(std::stoll(reads[0][0]), {reads[0]}), sample(std::stoll(reads[1][0]), {reads[1]})}))[0];
  EXPECT_DOUBLE_EQ(reading.gpus[0].processes.at(0).busy.value(), 1269243458.0 / 3040858708);
}

TEST_F(Recordings, ClockTablesOfM1ProAndM5Max) {
  EXPECT_THAT(clocks_in(find_one(load("m1pro-perf-states.hex"), "(\\w+)")),
              ElementsAre(388.8, 486, 648, 777.6, 972, 1296));
  const std::string m5_max = load("m5max-pmgr.txt");
  EXPECT_THAT(clocks_in(find_one(m5_max, R"(states14" = <(\w+))")),
              ElementsAre(338, 486, 636, 796, 888, 988, 1084, 1182, 1278, 1374, 1470, 1578, 1620));
  EXPECT_THAT(clocks_in(find_one(m5_max, R"(states5" = <(\w+))")), testing::IsEmpty());
}

TEST_F(Recordings, ClockTablesOfM5ProAgreeWithPowermetrics) {
  const Json tables = m5_pro_tables();
  EXPECT_EQ(tables.size(), 19U);
  for (const auto& [cluster, table] : {std::pair("S", "voltage-states5-sram"), {"P0", "voltage-states22-sram"}}) {
    std::vector<double> ladder;
    const std::string line =
        find_one(load("m5pro-powermetrics.txt"), cluster + std::string("-Cluster HW active res(.*)"));
    for (const auto& step : find_all(line, R"((\d+) MHz)")) ladder.push_back(std::stod(step[0]));
    EXPECT_GE(ladder.size(), 15U);
    EXPECT_EQ(clocks_in(tables[table]), ladder);
  }
}

TEST_F(Recordings, M5ProHasMoreStatesThanClocks) {
  std::vector<StateResidency> states;
  for (const auto& name : find_all(find_one(load("m5pro-ioreport-channels.txt"), "'GPUPH'\n.*\n(.*)"), "'(\\w+)'")) {
    states.push_back({name[0], name[0] == "P13"});
  }
  ASSERT_EQ(states.size(), 16U);
  const GpuReading gpu = after({residency(states)}, m5_pro_tables()).gpus[0];
  EXPECT_EQ(std::tie(gpu.busy, gpu.clock_mhz, gpu.max_clock_mhz), std::tuple(1.0, 1620.0, 1620.0));
}

TEST_F(Recordings, M4ProResidencyAndKilohertzTable) {
  const std::string text = load("m4pro-macos27-macmon.txt");
  std::vector<StateResidency> states;
  for (const auto& state : find_all(find_one(text, "GPUPH(.*)"), R"re("(\w+)", (\d+))re")) {
    states.push_back({state[0], std::stoll(state[1])});
  }
  EXPECT_NEAR(after({residency(states)}).gpus[0].busy.value(), 0.5630, 5e-5);
  EXPECT_THAT(clocks_in(clock_table(words_in(find_one(text, R"(states1-sram: \(f\)(.*))")))),
              ElementsAre(1020, 1404, 1788, 2112, 2352, 2532, 2592));
}

TEST_F(Recordings, EnergyOfM5Pro) {
  std::vector<Json> channels;
  for (const auto& line : find_all(load("m5pro-energy-model.txt"), R"(\n   (\w+( Energy)?) +(\d+)\.0 mW  =)")) {
    channels.push_back(energy(line[0], line[0] == "GPU Energy" ? "nJ" : "mJ", std::stoll(line[2])));
  }
  const Reading reading = after(channels);
  EXPECT_NEAR(reading.gpus[0].power_w.value(), 0.002833, 1e-9);
  EXPECT_NEAR(reading.host.cpu_power_w.value(), 0.786, 1e-9);
  EXPECT_NEAR(reading.host.dram_power_w.value(), 0.079, 1e-9);
}

TEST_F(Recordings, EnergyOfA18ProIsNotCountedTwice) {
  std::vector<Json> channels;
  for (const auto& line : find_all(load("a18pro-macmon.txt"), R"(::  :: (.*) \((.J)\) = ([\d.]+)W)")) {
    channels.push_back(energy(line[0], line[1], std::llround(std::stod(line[2]) * (line[1] == "nJ" ? 1e9 : 1e3))));
  }
  const Reading reading = after(channels);
  EXPECT_NEAR(reading.gpus[0].power_w.value(), 0.09, 1e-9);
  EXPECT_NEAR(reading.host.dram_power_w.value(), 0.06, 1e-9);
  EXPECT_EQ(reading.host.ane_power_w, 0.0);
  EXPECT_FALSE(reading.host.cpu_power_w);
}

TEST_F(Recordings, EnergyChannelsOfM5MaxAndM1Ultra) {
  const auto rails = [](const Reading& reading) {
    return std::vector{reading.gpus[0].power_w.value(), reading.host.cpu_power_w.value(),
                       reading.host.ane_power_w.value(), reading.host.dram_power_w.value()};
  };
  std::map<std::string, double> w;
  const std::vector<double> max = rails(replay_channel_list("m5max-energy-channels.tsv", w));
  EXPECT_EQ(w["count"], 364);
  EXPECT_THAT(max,
              testing::Pointwise(testing::DoubleNear(1e-6), {w["GPU Energy"], w["CPU Energy"], w["ANE0"], w["DRAM0"]}));
  const std::vector<double> ultra = rails(replay_channel_list("m1ultra-energy-channels.tsv", w));
  EXPECT_EQ(w["count"], 321);
  EXPECT_THAT(ultra, testing::Pointwise(testing::DoubleNear(1e-6),
                                        {w["GPU Energy"], w["DIE_0_CPU Energy"] + w["DIE_1_CPU Energy"],
                                         w["ANE0_0"] + w["ANE0_1"], w["DRAM0_0"] + w["DRAM0_1"]}));
}

TEST_F(Recordings, BatchedEnergyOfMacos27) {
  std::vector<Json> samples;
  std::map<std::string, std::pair<int64_t, int64_t>> totals;
  for (const auto& tick : find_all(load("m1ultra-macos27-energy-ticks.txt"), R"(t=([\d.]+)s sample=\S+(.*))")) {
    std::vector<Json> channels;
    for (const auto& channel : find_all(tick[1], R"( ([A-Z][\w ]+) dv=(\d+)(.J) dts=([\d.]+)ms)")) {
      auto& [count, ticks] = totals.try_emplace(channel[0], 1000, 1000).first->second;
      count += std::stoll(channel[1]);
      ticks += std::llround(std::stod(channel[3]) * 24'000);
      channels.push_back(energy(channel[0], channel[2], count, ticks));
    }
    samples.push_back({{"time_ns", std::llround(std::stod(tick[0]) * 1e9)}, {"ioreport", channels}});
  }
  const std::vector<Reading> readings = replay(snapshot_of(samples));
  ASSERT_EQ(readings.size(), 2U);
  for (const Reading& reading : readings) {
    EXPECT_NEAR(reading.host.cpu_power_w.value(), 14.68, 0.005);
    EXPECT_NEAR(reading.gpus[0].power_w.value(), 0.26, 0.005);
    EXPECT_NEAR(reading.host.ane_power_w.value(), 0.18, 0.005);
    EXPECT_NEAR(reading.host.dram_power_w.value(), 3.90, 0.005);
  }
}

TEST_F(Recordings, PowermetricsOfM1) {
  const std::string text = load("m1-powermetrics.plist");
  const size_t start = text.rfind("<key>gpu</key>");
  const std::string gpu_text = text.substr(start, text.find("requested_freq", start) - start);
  const auto integer = [](const std::string& where, const std::string& key) {
    return std::stoll(find_one(where, key + R"(</key><integer>(\d+))"));
  };
  std::vector<std::pair<double, double>> ladder;
  for (const auto& step : find_all(gpu_text, R"(freq</key><integer>(\d+)\D+(\d+))")) {
    ladder.emplace_back(std::stod(step[0]), std::stod(step[1]));
  }
  const GpuReading gpu = replay_ladder(ladder, static_cast<double>(integer(gpu_text, "idle_ns")),
                                       integer(text, "gpu_energy"), integer(text, "elapsed_ns"));
  EXPECT_NEAR(gpu.clock_mhz.value(), 714.836, 0.001);
  EXPECT_NEAR(gpu.busy.value(), 1 - 0.983341, 1e-6);
  EXPECT_NEAR(gpu.power_w.value(), 0.01535, 5e-6);
  EXPECT_EQ(gpu.max_clock_mhz, 1278);
}

TEST_F(Recordings, PowermetricsOfM1ProAndM3) {
  const GpuReading m1_pro = replay_powermetrics("m1pro-powermetrics.txt", 14),
                   m3 = replay_powermetrics("m3-powermetrics.txt", 0);
  EXPECT_EQ(std::tie(m1_pro.busy, m1_pro.clock_mhz, m1_pro.max_clock_mhz, m1_pro.power_w),
            std::tuple(0.0849, 389, 1296, 0.014));
  EXPECT_EQ(std::tie(m3.busy, m3.clock_mhz, m3.max_clock_mhz), std::tuple(0.2225, 338, 1338));
}

TEST_F(Recordings, SmcTemperatures) {
  const std::vector<std::tuple<std::string, int, double>> expected = {
      {"m1pro", 4, 58.66},  {"m1ultra", 16, 36.58}, {"m3pro", 18, 34.05}, {"m3max", 32, 36.59}, {"m4", 18, 28.18},
      {"m4pro", 22, 52.29}, {"m5pro", 42, 39.64},   {"m5max", 84, 27.45}, {"a18pro", 8, 65.07}};
  for (const auto& [chip, gpu_keys, mean] : expected) {
    Json keys;
    int count = 0;
    for (auto line : find_all(load(chip + "-smc.txt"), R"(  (\S{4})  \[(.{4})\].*\(bytes ([0-9a-f ]+)\))")) {
      std::erase(line[2], ' ');
      keys.push_back({{"key", line[0]}, {"type", line[1]}, {"bytes", line[2]}});
      count += is_gpu_smc_key(line[0]);
    }
    EXPECT_EQ(count, gpu_keys) << chip;
    EXPECT_NEAR(replay(snapshot_of({{{"smc", keys}}}))[0].gpus[0].temperature_c.value(), mean, 0.006) << chip;
  }
}

}  // namespace
}  // namespace torchpulse::apple
