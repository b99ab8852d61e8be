#include <cmath>

#include "findings/scenario.h"

namespace torchpulse {
namespace {

Scenario plain(const std::string& device, double step_ms = 50) {
  return Scenario(device).steps(200, {{kForward, step_ms}});
}

TEST(Healthy, RunsOfAnyLengthHaveNoFinding) {
  for (const char* device : {"cpu", "cuda", "mps"}) {
    for (const int count : {0, 1, 2, 200})
      EXPECT_THAT(Scenario(device).steps(count, {{kForward, 9}}).busy(0.95).findings(), IsEmpty());
    EXPECT_THAT(Scenario(device).steps(50, {}).busy(0).findings(), IsEmpty());
  }
}

TEST(GpuUnused, WarnsUnlessThereIsNoGpuOrTheModelIsTiny) {
  Scenario s = plain("cpu");
  EXPECT_THAT(s.findings(), IsEmpty());
  s.run.info.gpu_names = {"Apple M2"};
  EXPECT_THAT(s.first().advice, HasSubstr("torchpulse doctor"));
  s.rank().device.available = "mps";
  EXPECT_THAT(s.problems(), ElementsAre("gpu-unused"));
  EXPECT_THAT(s.first().advice, HasSubstr(".to(\"mps\")"));
  Scenario tiny = plain("cpu", 0.1);
  tiny.rank().device.available = "mps";
  EXPECT_THAT(tiny.problems(), IsEmpty());
}

TEST(GpuUnused, KnowsWhenMacosIsTooOldForThisPyTorch) {
  const auto advice = [](const char* darwin, const char* torch) {
    Scenario s = plain("cpu");
    s.run.info.system = "macos";
    s.run.info.system_version = darwin;
    s.run.info.gpu_names = {"Apple M2"};
    s.rank().device.available = "mps";
    s.rank().torch_version = torch;
    return s.first().advice;
  };
  EXPECT_THAT(advice("23.6.0", "2.16.0"),
              AllOf(HasSubstr("this is macOS 14"), HasSubstr("'torch<2.15'"), Not(HasSubstr(".to("))));
  for (const auto& [darwin, torch] : {std::pair("23.6.0", "2.14.1"), {"24.0.0", "2.16.0"}, {"25.1.0", "2.16.0"}})
    EXPECT_THAT(advice(darwin, torch), HasSubstr(".to(\"mps\")")) << darwin;
}

// The process's own figure is a fifth of the truth.
Scenario underbooked(const Milliseconds& phases, double clock_mhz, double others) {
  Scenario s("mps");
  s.rank().device.max_clock_mhz = 1400;
  return s.steps(100, phases).busy(0.99).sensors([=](SensorSample& sample, int) {
    sample.gpu_process_busy = 0.2;
    sample.gpu_others_busy = others;
    sample.gpu_clock_mhz = clock_mhz;
  });
}

TEST(LaunchBound, IsNotSaidOfAMacsGpuThatWorksAtFullSpeedForNobodyElse) {
  const Milliseconds phases = {{kForward, 40}};
  EXPECT_THAT(underbooked(phases, 1390, 0.02).problems(), IsEmpty());
  EXPECT_NEAR(*analyze(underbooked(phases, 1390, 0.02).run).summary.gpu_busy, 0.97, 1e-6);
  EXPECT_THAT(underbooked(phases, 400, 0.02).problems(), ElementsAre("launch-bound"));
  EXPECT_NEAR(*analyze(underbooked(phases, 1390, 0.7).run).summary.gpu_busy, 0.2, 1e-6);
}

TEST(LaunchBound, IsNotSaidOfAHostThatWaitsForTheGpu) {
  EXPECT_THAT(underbooked({{kForward, 10}, {kSync, 90}}, 400, 0.02).problems(), IsEmpty());
}

TEST(CpuFallback, HasAFindingForEachOperatorOfTheLoop) {
  Scenario s = plain("mps");
  s.note("cpu-fallback", {{"op", "aten::linalg_qr.out"}}, 3);
  EXPECT_THAT(s.problems(), IsEmpty());
  s.note("cpu-fallback", {{"op", "aten::_ctc_loss"}, {"calls", 4.0}, {"steps", 4.0}}, 20);
  s.note("cpu-fallback", {{"op", "aten::linalg_eig"}, {"calls", 12.0}, {"steps", 4.0}}, 20);
  EXPECT_THAT(s.problems(), ElementsAre("cpu-fallback", "cpu-fallback"));
  EXPECT_THAT(s.findings()[1].evidence, AllOf(HasSubstr("aten::linalg_eig"), HasSubstr("3 times a step")));
}

TEST(CudaOnlyCall, GivesAReplacementThatIsSafeInThisRelease) {
  const auto scaler = [](const std::string& device) {
    return plain(device).note("cuda-only-call", {{"call", "torch.cuda.amp.GradScaler"}}, 16);
  };
  Scenario s = scaler("mps");
  EXPECT_THAT(s.problems(), ElementsAre("cuda-only-call"));
  EXPECT_THAT(s.first().advice, HasSubstr("torch.amp.GradScaler(device.type)"));
  s.rank().torch_version = "2.12.1";
  EXPECT_THAT(s.first().advice, Not(HasSubstr("torch.amp.GradScaler")));
  EXPECT_THAT(scaler("cuda").findings(), IsEmpty());
}

Scenario heating(double hot_step_ms, double hot_clock_mhz) {
  Scenario s = plain("mps");
  return s.steps(200, {{kForward, hot_step_ms}}).sensors([=](SensorSample& sample, int i) {
    sample.thermal_pressure = i >= 200 ? 2 : 0;
    sample.gpu_clock_mhz = i >= 200 ? hot_clock_mhz : 1400;
  });
}

TEST(Throttled, OnlyWhenSpeedAndClockFell) {
  EXPECT_THAT(heating(80, 900).problems(), ElementsAre("throttled"));
  EXPECT_THAT(heating(80, 900).first().evidence, AllOf(HasSubstr("heat"), HasSubstr("1400 to 900 MHz")));
  EXPECT_THAT(heating(52, 1300).findings(), IsEmpty());
  EXPECT_THAT(heating(80, 1400).findings(), IsEmpty());
}

TEST(Throttled, FromTheStartShowsInTheClockOfABusyGpu) {
  const auto low_power = [](double clock_mhz) {
    Scenario s = plain("mps").busy(0.98);
    s.rank().device.max_clock_mhz = 1400;
    return s.sensors([=](SensorSample& sample, int) {
      sample.low_power_mode = 1;
      sample.gpu_clock_mhz = clock_mhz;
    });
  };
  EXPECT_THAT(low_power(700).first().advice, HasSubstr("Low Power Mode"));
  EXPECT_THAT(low_power(1300).findings(), IsEmpty());
}

TEST(GpuShared, IgnoresTheDesktop) {
  const auto shared = [](double share) {
    return plain("mps").sensors([=](SensorSample& sample, int) { sample.gpu_others_busy = share; });
  };
  EXPECT_THAT(shared(0.5).problems(), ElementsAre("gpu-shared"));
  EXPECT_THAT(shared(0.08).findings(), IsEmpty());
}

Scenario losses(const std::function<double(int)>& loss) {
  return Scenario("cpu").steps(100, {{kForward, 5}}, [&](Step& step, int i) {
    step.has_loss = i % 2 == 0;
    step.loss = loss(i);
  });
}

TEST(LossNotFinite, GivesTheFirstBadStepSeen) {
  const Finding finding = losses([](int i) { return i < 41 ? 2.5 : NAN; }).first();
  EXPECT_EQ(finding.severity, Severity::critical);
  EXPECT_THAT(finding.evidence, HasSubstr("NaN at step 42, after 2.5 at step 40"));
  EXPECT_EQ(losses([](int i) { return i == 10 ? INFINITY : 2.5; }).first().severity, Severity::warning);
  EXPECT_THAT(losses([](int) { return 1e30; }).findings(), IsEmpty());
}

const Fields kStall = {{"seconds", 12.0},
                       {"stack",
                        "  File \"train.py\", line 30, in main\n"
                        "  File \"/lib/dataloader.py\", line 7, in _get_data\n"}};

TEST(Stalled, ShowsTheStackOfARunThatHangs) {
  Scenario s = plain("cpu").note("stall", kStall, 30, 200);
  EXPECT_THAT(s.findings(), IsEmpty()) << "it ended well, so that was work after the training";
  s.run.info.status = Status::running;
  EXPECT_EQ(s.first().severity, Severity::critical);
  EXPECT_EQ(line_of(s.first()), 30);
  EXPECT_THAT(s.first().evidence, HasSubstr("_get_data (dataloader.py:7), called from main (train.py:30)."));
  EXPECT_THAT(s.first().advice, HasSubstr("num_workers=0"));
}

TEST(Stalled, APauseBetweenStepsCountsAndOneBeforeThemDoesNot) {
  const auto paused = [](int at) {
    Scenario s("cpu");
    s.steps(200, {{kForward, 50}}, [=](Step& step, int i) { step.phase_ns[kOther] = i == at ? 40 * kSecond : 0; });
    return s.note("stall", kStall, 30, at);
  };
  EXPECT_THAT(paused(90).problems(), ElementsAre("stalled"));
  EXPECT_THAT(paused(90).first().evidence, HasSubstr("40.0 s at step 90"));
  EXPECT_THAT(paused(0).findings(), IsEmpty());
}

TEST(Stalled, IsSeenFromOutsideWhenPythonCannotReportIt) {
  Scenario s = plain("mps");
  s.run.info.status = Status::running;
  s.rank().sensors.push_back({.time_ns = s.now() + 20 * kSecond, .process_bytes = kGiB});
  EXPECT_THAT(s.findings(), IsEmpty());
  s.rank().sensors.back().time_ns += 20 * kSecond;
  EXPECT_THAT(s.problems(), ElementsAre("stalled"));
}

}  // namespace
}  // namespace torchpulse
