#include "doctor/doctor.h"

#include <gmock/gmock.h>

#include <map>

#include "base/clock.h"
#include "present/terminal/screens.h"

namespace torchpulse::doctor {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// A healthy Mac, for each test to damage.
class Doctor : public testing::Test {
 protected:
  Checkup run() {
    const Ask ask = [&](const std::string& call, const Json& arguments) -> Reply {
      if (errors.contains(call)) return {.error = errors[call]};
      if (call == "fit") return {.value = arguments["device"] == "cpu" ? cpu_fit : gpu_fit};
      if (call == "command_buffers") return {.value = ""};
      const Json answers = {
          {"python", python}, {"locate", location}, {"load", torch}, {"backends", backends}, {"tensor", tensor}};
      return {.value = answers.at(call)};
    };
    return examine(ask, sensors);
  }

  std::vector<std::string> graded(Grade grade) {
    std::vector<std::string> ids;
    for (const Check& check : run().checks) {
      if (check.grade == grade) ids.push_back(check.id);
      EXPECT_TRUE(check.grade != Grade::fail || !check.advice.empty()) << check.id << " has no remedy";
    }
    return ids;
  }
  std::vector<std::string> failures() { return graded(Grade::fail); }
  std::string screen() { return doctor_screen(run(), {.columns = 120}); }

  void become_linux() {
    python["system"] = "Linux";
    python["machine"] = "x86_64";
    backends = {{"mps_built", false}, {"mps_available", false}, {"cuda_available", false}};
  }

  Json python = {{"version", "3.12.1"}, {"path", "/env/python"}, {"system", "Darwin"},
                 {"machine", "arm64"},  {"macos", "15.1"},       {"kernel_macos", "15.1"},
                 {"translated", false}, {"chip", "Apple M4"},    {"environment", Json::object()}};
  Json location = "/env/torch/__init__.py";
  std::string torch = "2.16.0";
  Json backends = {{"mps_built", true}, {"mps_available", true}, {"cuda_available", false}};
  Json tensor = {{"created", {2.0, 2.0, 2.0}}, {"moved", {2.0, -5.0, 8.0}}};
  Json cpu_fit = {{"coefficients", {0.01, 0.83, -0.002, -0.09}}, {"loss", 9.5}};
  Json gpu_fit = cpu_fit;
  std::map<std::string, std::string> errors;
  Reading sensors;
};

TEST_F(Doctor, PassesAHealthyMacAndEndsWithTraining) {
  EXPECT_THAT(failures(), IsEmpty());
  EXPECT_THAT(graded(Grade::notice), IsEmpty());
  EXPECT_EQ(checkup_json(run())["device"], Json({{"type", "mps"}, {"name", "Apple M4"}}));
  EXPECT_THAT(run().checks.back().detail, HasSubstr("y = 0.0100 + 0.8300 x - 0.0020 x^2 - 0.0900 x^3"));
}

TEST_F(Doctor, FailsUnderRosettaButNotOnAnIntelMac) {
  python.update({{"machine", "x86_64"}, {"translated", true}});
  backends["mps_available"] = false;
  EXPECT_THAT(failures(), ElementsAre("python-architecture", "mps-available"));
  python.update({{"translated", false}, {"chip", "Intel(R) Core(TM) i7"}});
  EXPECT_THAT(failures(), IsEmpty());
}

TEST_F(Doctor, KnowsTheOldestMacosOfEachRelease) {
  const std::tuple<const char*, const char*, const char*> borders[] = {
      {"1.12.1", "12.2.1", "12.3"},  {"2.4.1", "11.7", "12.3"}, {"2.5.0", "12.7", "13.0"},
      {"2.8.0", "12.7", "13.0"},     {"2.9.0", "13.7", "14.0"}, {"2.14.1", "13.7", "14.0"},
      {"2.15.0a0+git", "14.8", "26"}};
  for (const auto& [release, too_old, enough] : borders) {
    torch = release;
    python["macos"] = too_old;
    EXPECT_THAT(failures(), ElementsAre("macos-version")) << release;
    python["macos"] = enough;
    EXPECT_THAT(failures(), IsEmpty()) << release;
  }
  python["macos"] = "13.6";
  EXPECT_THAT(screen(), HasSubstr("'torch<2.9'"));
}

TEST_F(Doctor, BelievesTheKernelWhenPythonSaysTenSixteen) {
  python["macos"] = "10.16";
  EXPECT_THAT(failures(), IsEmpty());
  EXPECT_THAT(screen(), HasSubstr("macOS 15.1"));
}

TEST_F(Doctor, TellsAHiddenGpuFromABuildWithoutMps) {
  backends["mps_available"] = false;
  EXPECT_THAT(failures(), ElementsAre("mps-available"));
  EXPECT_THAT(screen(), HasSubstr("virtual machine"));
  backends["mps_built"] = false;
  EXPECT_THAT(failures(), ElementsAre("mps-built"));
}

TEST_F(Doctor, ComparesReleasesAsNumbers) {
  torch = "1.9.0";
  EXPECT_THAT(failures(), ElementsAre("torch-version"));
  torch = "1.12.0";
  EXPECT_THAT(graded(Grade::notice), ElementsAre("torch-version"));
  python["version"] = "3.9.6";
  EXPECT_THAT(graded(Grade::notice), ElementsAre("python-version", "torch-version"));
}

TEST_F(Doctor, JudgesTheVariablesOfMps) {
  const char *high = "PYTORCH_MPS_HIGH_WATERMARK_RATIO", *low = "PYTORCH_MPS_LOW_WATERMARK_RATIO";
  const std::pair<Json, Grade> cases[] = {{{{high, "0.7"}}, Grade::fail},
                                          {{{high, "0.7"}, {low, "0.5"}}, Grade::pass},
                                          {{{high, "0.0"}}, Grade::notice},
                                          {{{high, "2.5"}}, Grade::fail},
                                          {{{low, "1.9"}}, Grade::fail},
                                          {{{"PYTORCH_ENABLE_MPS_FALLBACK", "true"}}, Grade::fail},
                                          {{{"PYTORCH_ENABLE_MPS_FALLBACK", "1"}}, Grade::notice},
                                          {{{"PYTORCH_MPS_FAST_MATH", "1"}}, Grade::notice},
                                          {{{"PYTORCH_MPS_FAST_MATH", "0"}}, Grade::pass}};
  for (const auto& [variables, grade] : cases) {
    python["environment"] = variables;
    EXPECT_THAT(graded(grade), testing::Contains("mps-environment")) << variables;
  }
}

TEST_F(Doctor, ExplainsAMissingHiddenOrCrashingTorch) {
  errors["load"] = "Python was killed by SIGSEGV";
  EXPECT_THAT(failures(), ElementsAre("torch-import"));
  EXPECT_THAT(screen(), HasSubstr("SIGSEGV"));
  location = "/project/torch.py";
  EXPECT_THAT(screen(), HasSubstr("hides PyTorch"));
  location = nullptr;
  EXPECT_THAT(screen(), HasSubstr("/env/python -m pip install torch"));
  EXPECT_TRUE(checkup_json(run())["device"]["type"].is_null());
}

TEST_F(Doctor, FailsADeviceThatComputesWrongly) {
  gpu_fit["coefficients"][1] = 0.84;
  EXPECT_THAT(failures(), ElementsAre("training"));
  gpu_fit["coefficients"][1] = nullptr;
  EXPECT_THAT(failures(), ElementsAre("training"));
  tensor["moved"] = {0.0, 0.0, 0.0};
  EXPECT_THAT(failures(), ElementsAre("tensor"));
}

TEST_F(Doctor, NoGpuIsANoticeButAnUnusableOneFails) {
  become_linux();
  EXPECT_THAT(graded(Grade::notice), ElementsAre("gpu"));
  EXPECT_TRUE(run().ok());
  sensors.gpus.push_back({.name = "RTX 4090"});
  EXPECT_THAT(failures(), ElementsAre("gpu"));
  backends.update({{"cuda_version", "13.0"}, {"cuda_warning", "The NVIDIA driver on your system is too old"}});
  EXPECT_THAT(screen(), HasSubstr("too old"));
  python["environment"]["CUDA_VISIBLE_DEVICES"] = "";
  EXPECT_THAT(failures(), IsEmpty());
}

TEST_F(Doctor, SaysWhichSensorsWorkAndWhyOthersDoNot) {
  sensors.host.cpu_busy = 0.1;
  sensors.absent = {{"gpu.power_w", "no \x1b[2J IOReport"}, {"gpu.clock_mhz", "no \x1b[2J IOReport"}};
  EXPECT_THAT(screen(), HasSubstr("Sensors that work: CPU use\n"));
  EXPECT_THAT(screen(), HasSubstr("gpu.power_w, gpu.clock_mhz: no "));
  EXPECT_THAT(screen(), Not(HasSubstr("\x1b")));
}

Reply ask_shell(const char* script, int64_t timeout_ns = 60 * kSecond) {
  return Worker({.words = {"sh", "-c", script}}).ask("anything", {}, timeout_ns);
}

TEST(Worker, SurvivesNoiseACrashAndAHang) {
  EXPECT_EQ(ask_shell(R"(read line; echo noise; echo '{"value": 7}')").value, 7);
  EXPECT_EQ(ask_shell("echo first >&2; echo last words >&2; kill -SEGV $$").error,
            "Python was killed by SIGSEGV: last words");
  EXPECT_THAT(ask_shell("read one; read two", 50 * kMillisecond).error, HasSubstr("no answer"));
}

}  // namespace
}  // namespace torchpulse::doctor
