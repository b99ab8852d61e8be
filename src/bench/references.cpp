#include "bench/references.h"

#include <algorithm>

namespace torchpulse::bench {
namespace {

// Without tensor cores, so FP16 equals FP32.
Reference nvidia_peak(const char* name, double fp64, double fp32) {
  return {name, false, {fp64, fp32, fp32, {}}, "TechPowerUp"};
}

// For the largest configuration: 128 lanes a core, and a multiply and an add in each cycle.
Reference apple_peak(const char* name, int cores, int megahertz) {
  return {name, false, {{{}, cores * 128.0 * 2 * megahertz / 1e6, {}, {}}}, "cores x clock"};
}

Reference apple_measured(const char* name, const ByPrecision& tflops, const char* source) {
  return {name, true, tflops, source};
}

}  // namespace

std::vector<Reference> references_for(const BenchResult& result) {
  constexpr const char* kDeviceBenchmarks = "chsasank/device-benchmarks";
  constexpr const char* kTestData = "zzc0721/torch-performance-test-data";
  std::vector<Reference> rows = {
      {result.device_name, true, result.tflops, "this run", true},
      apple_measured("M1", {{{}, 1.4, {}, {}}}, kDeviceBenchmarks),
      apple_measured("M1 Pro", {{{}, 4.28, 4.75, 2.30}}, kTestData),
      apple_measured("M2", {{{}, 2.0, {}, {}}}, kDeviceBenchmarks),
      apple_measured("M2 Ultra", {{{}, 20.0, {}, {}}}, kDeviceBenchmarks),
      apple_measured("M3 Max", {{{}, 11.50, 12.84, 11.25}}, kTestData),
      apple_measured("M4", {{{}, 2.98, 3.12, 2.92}}, kTestData),
      apple_measured("M4 Max", {{{}, 13.78, 14.82, 13.18}}, kTestData),
      nvidia_peak("RTX 3060", 0.199, 12.74),
      nvidia_peak("RTX 3090", 0.556, 35.58),
      nvidia_peak("RTX 4080", 0.7615, 48.74),
      nvidia_peak("RTX 4090", 1.29, 82.58),
      apple_peak("M1", 8, 1278),
      apple_peak("M1 Pro", 16, 1296),
      apple_peak("M1 Max", 32, 1296),
      apple_peak("M1 Ultra", 64, 1296),
      apple_peak("M2", 10, 1398),
      apple_peak("M2 Pro", 19, 1398),
      apple_peak("M2 Max", 38, 1398),
      apple_peak("M2 Ultra", 76, 1398),
      apple_peak("M3", 10, 1338),
      apple_peak("M3 Pro", 18, 1380),
      apple_peak("M3 Max", 40, 1380),
      apple_peak("M4 Pro", 20, 1578),
      apple_peak("M4 Max", 40, 1578),
      apple_peak("M5", 10, 1578),
      apple_peak("M5 Pro", 20, 1620),
      apple_peak("M5 Max", 40, 1620),
  };
  std::stable_sort(rows.begin(), rows.end(),
                   [](const Reference& a, const Reference& b) { return a.tflops[kFp32] > b.tflops[kFp32]; });
  return rows;
}

}  // namespace torchpulse::bench
