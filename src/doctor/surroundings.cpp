// Environment variables and sensors.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <map>

#include "doctor/checks.h"
#include "knowledge/watermarks.h"
#include "launch/reply.h"

namespace torchpulse::doctor {
namespace {

constexpr const char* kHighWatermark = "PYTORCH_MPS_HIGH_WATERMARK_RATIO";
constexpr const char* kLowWatermark = "PYTORCH_MPS_LOW_WATERMARK_RATIO";
constexpr const char* kFallbackVariable = "PYTORCH_ENABLE_MPS_FALLBACK";

class MpsVariables {
 public:
  explicit MpsVariables(const Json& python) : values_(python.at("environment")), mac_(is_mac(python)) {}

  std::vector<Check> judge() {
    judge_watermarks();
    judge_fallback();
    flag_if_on("PYTORCH_MPS_FAST_MATH", "changes results, above all for infinities and NaN");
    flag_if_on("PYTORCH_MPS_PREFER_METAL", "replaces Apple's tuned matrix multiplication");
    flag_if_on("PYTORCH_MPS_TRACE_SIGNPOSTS", "changes how work is sent to the GPU, and so its speed");
    flag_if_on("PYTORCH_MPS_LOG_PROFILE_INFO", "profiles every operator, and takes over Ctrl-C");
    flag_if_on("PYTORCH_DEBUG_MPS_ALLOCATOR", "logs the allocator's work");
    if (checks_.empty() && mac_) return {{"mps-environment", Grade::pass, "No risky PYTORCH_MPS_* value is set"}};
    return checks_;
  }

 private:
  // As PyTorch reads it: text that is no number counts as 0.
  double number(const char* name, double unset) const {
    return values_.contains(name) ? std::strtod(text_at(values_, name).c_str(), nullptr) : unset;
  }

  void flag(const char* name, Grade grade, const std::string& effect, const std::string& advice) {
    checks_.push_back({"mps-environment", mac_ ? grade : Grade::notice,
                       fmt::format("{}{}={} {}", mac_ ? "" : "On a Mac, ", name, text_at(values_, name), effect),
                       advice});
  }

  void flag_if_on(const char* name, const char* effect) {
    if (number(name, 0) != 0) flag(name, Grade::notice, effect, "Unset it unless you mean that.");
  }

  void judge_watermarks() {
    constexpr Watermarks kDefaults;
    const Watermarks given{number(kHighWatermark, kDefaults.high), number(kLowWatermark, kDefaults.low)};
    const auto [high, low] = given;
    if (!given.high_is_valid()) {
      return flag(kHighWatermark, Grade::fail, "makes the first GPU tensor fail", "Unset it, or use 0 to 2.");
    }
    if (!given.low_is_valid()) {
      flag(values_.contains(kLowWatermark) ? kLowWatermark : kHighWatermark, Grade::fail,
           fmt::format("makes the first GPU tensor fail with \"invalid low watermark ratio {:g}\"", low),
           fmt::format("Set {} to a value from 0 to {:g}, or unset both ratios.", kLowWatermark, given.largest_low()));
    } else if (high == 0 || high > kDefaults.high) {
      flag(kHighWatermark, Grade::notice,
           fmt::format("{} the limit on GPU memory: a run that grows can freeze the Mac",
                       high == 0 ? "removes" : "raises"),
           "Unset it, and lower the batch size if memory runs out.");
    }
  }

  void judge_fallback() {
    if (!values_.contains(kFallbackVariable)) return;
    const std::string value = text_at(values_, kFallbackVariable);
    char* end = nullptr;
    const bool on = std::strtol(value.c_str(), &end, 10) != 0;
    if (end == value.c_str()) {
      flag(kFallbackVariable, Grade::fail, "is not an integer, which can abort import torch", "Use 0 or 1.");
    } else if (on) {
      flag(kFallbackVariable, Grade::notice, "lets operators with no GPU kernel run slowly on the CPU",
           "List them with: torchpulse check train.py");
    }
  }

  const Json& values_;
  bool mac_;
  std::vector<Check> checks_;
};

std::vector<std::string> working_sensors(const Reading& sensors) {
  const HostReading& host = sensors.host;
  const GpuReading gpu = sensors.gpus.empty() ? GpuReading{} : sensors.gpus.front();
  const std::pair<const char*, bool> all[] = {{"GPU use", gpu.busy.has_value()},
                                              {"GPU clock", gpu.clock_mhz.has_value()},
                                              {"GPU power", gpu.power_w.has_value()},
                                              {"GPU temperature", gpu.temperature_c.has_value()},
                                              {"GPU memory", gpu.memory_used_bytes.has_value()},
                                              {"CPU use", host.cpu_busy.has_value()},
                                              {"CPU power", host.cpu_power_w.has_value()},
                                              {"memory", host.memory_used_bytes.has_value()},
                                              {"swap", host.swap_used_bytes.has_value()},
                                              {"memory pressure", host.memory_pressure.has_value()},
                                              {"thermal pressure", host.thermal_pressure.has_value()}};
  std::vector<std::string> names;
  for (const auto& [name, works] : all) {
    if (works) names.emplace_back(name);
  }
  return names;
}

}  // namespace

std::vector<Check> check_mps_environment(const Json& python) { return MpsVariables(python).judge(); }

std::vector<Check> check_sensors(const Reading& sensors) {
  std::vector<Check> checks;
  if (const auto working = working_sensors(sensors); !working.empty()) {
    checks.push_back({"sensors", Grade::pass, fmt::format("Sensors that work: {}", fmt::join(working, ", "))});
  }
  std::map<std::string, std::vector<std::string>> readings_by_reason;
  for (const Absence& absence : sensors.absent) readings_by_reason[absence.reason].push_back(absence.reading);
  for (const auto& [reason, readings] : readings_by_reason) {
    checks.push_back(
        {"sensor-absent", Grade::notice, fmt::format("No reading of {}: {}", fmt::join(readings, ", "), reason)});
  }
  return checks;
}

}  // namespace torchpulse::doctor
