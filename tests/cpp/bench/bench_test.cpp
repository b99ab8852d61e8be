#include "bench/bench.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/disturbance.h"
#include "present/terminal/screens.h"

namespace torchpulse::bench {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// A Mac of known speed: 4 TFLOPS, 100 GB/s and 20 us a launch, beside a CPU of 0.5 TFLOPS.
class KnownMac : public testing::Test {
 protected:
  double seconds_for(const std::string& work, const Json& with) const {
    const bool gpu = with["device"] == "mps";
    if (work == "stream") return std::max(with["wait"] ? 200e-6 : 20e-6, 8 * with["elements"].get<double>() / 100e9);
    if (work == "model") return with["batch"].get<double>() * (gpu ? 0.01 : with["train"] ? 0.2 : 0.1) * slowness;
    const double operations = 2 * std::pow(with["size"].get<double>(), 3);
    return gpu ? std::max(20e-6, operations / 4e12) : operations / 0.5e12;
  }

  Reply answer(const std::string& call, const Json& with) {
    if (call == "describe") return {.value = {{"torch_version", version}, {"type", "mps"}, {"threads", 8}}};
    if (call == "time") {
      const double seconds = each_s * with["repeats"].get<double>();
      clock_s = std::min(clock_s + seconds, limit_s);
      return clock_s < limit_s ? Reply{.value = seconds} : Reply{.error = "Python gave no answer"};
    }
    EXPECT_NE(with.value("dtype", ""), "fp64");
    if (with.value("dtype", "") == "bf16") return {.error = "TypeError: BFloat16 is not supported on MPS"};
    if (with.value("batch", 0) > largest_batch) return {.error = memory_error};
    each_s = seconds_for(call, with);
    return {};
  }

  BenchResult run(bool quick) {
    clock_s = 0;
    limit_s = quick ? static_cast<double>(kQuickLimitNs) / kSecond : HUGE_VAL;
    return measure({.ask = [this](const std::string& call, const Json& with) { return answer(call, with); },
                    .host = {.cpu_name = "Apple M2", .memory_total_bytes = memory},
                    .quick = quick,
                    .progress = [](int part, int parts, const std::string&) { EXPECT_LE(part, parts); },
                    .clock_ns = [this] { return static_cast<int64_t>(clock_s * kSecond); }});
  }

  std::string version = "2.10.0";
  std::string memory_error = "RuntimeError: MPS backend out of memory";
  int64_t memory = 64 * kGiB;
  int largest_batch = 1000;
  double slowness = 1, each_s = 0, clock_s = 0, limit_s = 0;
};

TEST_F(KnownMac, RecoversItsFigures) {
  const Json json = bench_json(run(false));
  EXPECT_NEAR(json["matmul_tflops"]["fp32"], 4, 1e-6);
  EXPECT_TRUE(json["matmul_tflops"]["fp64"].is_null());
  EXPECT_TRUE(json["matmul_tflops"]["bf16"].is_null());
  EXPECT_THAT(json["warnings"].dump(), HasSubstr("BFloat16 is not supported"));
  EXPECT_NEAR(json["bandwidth_gb_s"], 100, 1e-6);
  EXPECT_NEAR(json["launch_latency_us"], 20, 1e-6);
  EXPECT_EQ(json["crossover_size"], 256);
  const Json& resnet = json["models"][0];
  EXPECT_NEAR(resnet["train_speedup"], 20, 1e-6);
  EXPECT_NEAR(resnet["eval_speedup"], 10, 1e-6);
  EXPECT_EQ(resnet["batch"], 128);
  EXPECT_EQ(resnet["note"], "batch lowered from 128 to 16 on the CPU (time)");
}

TEST_F(KnownMac, LowersAndLabelsTheBatchWhenMemoryIsShort) {
  largest_batch = 40;
  EXPECT_THAT(run(false).models[0].note(), HasSubstr("from 128 to 32 on the GPU (memory)"));
  memory_error = "AcceleratorError: MPS command buffer execution failed: Insufficient Memory";
  EXPECT_THAT(run(false).models[0].note(), HasSubstr("from 128 to 32 on the GPU (memory)"));
  memory = 2 * kGiB;
  const BenchResult small = run(false);
  EXPECT_EQ(small.models[0].device.batch, 8);
  EXPECT_FALSE(small.models[2].train_speedup());
  EXPECT_THAT(small.models[2].note(), HasSubstr("too little free memory"));
}

TEST_F(KnownMac, QuickSaysWhatItLeftOutOnASlowMachine) {
  EXPECT_TRUE(run(true).models[2].train_speedup());
  for (const double factor : {14, 25, 200}) {
    slowness = factor;
    const BenchResult slow = run(true);
    EXPECT_THAT(slow.models[2].note(), HasSubstr("--quick ran out of time")) << factor;
    EXPECT_THAT(slow.warnings, ElementsAre(HasSubstr("bf16"))) << factor;
  }
}

TEST_F(KnownMac, RefusesAnOldTorch) {
  version = "1.12.1";
  EXPECT_THROW(run(true), Error);
}

TEST_F(KnownMac, IsChartedAmongMeasurementsAndApartFromPeaks) {
  const std::string screen = bench_screen(run(true), {.columns = 80});
  const size_t peaks = screen.find("Peak TFLOPS");
  EXPECT_LT(screen.find("M1 Pro"), screen.find("this machine"));
  EXPECT_LT(screen.find("this machine"), screen.find("M4 ", screen.find("M1 Pro")));
  EXPECT_LT(screen.find("this machine"), peaks);
  EXPECT_GT(screen.find("RTX"), peaks);
  for (const std::string& line : split(screen, '\n')) EXPECT_LE(display_width(line), 80) << line;
}

TEST(Disturbances, TellsOtherProcessesFromTheBenchmarkItself) {
  Reading reading{.host = {.cpu_cores = 8, .cpu_busy = 0.9, .thermal_pressure = "nominal"}};
  reading.gpus.push_back({.busy = 1.0, .processes = {{.pid = 7, .name = "python", .busy = 0.95}}});
  Disturbances seen;
  seen.during(reading, 7, 7.0);
  seen.during(reading, 1234, 7.0);  // as in a container
  EXPECT_THAT(seen.warnings(), IsEmpty());

  reading.gpus[0].processes.push_back({.pid = 9, .name = "Blender", .busy = 0.4});
  reading.host.thermal_pressure = "heavy";
  seen.during(reading, 7, 2.0);
  EXPECT_THAT(seen.warnings(), ElementsAre(HasSubstr("65% of the CPU"), HasSubstr("Blender"), HasSubstr("Heat")));
}

}  // namespace
}  // namespace torchpulse::bench
