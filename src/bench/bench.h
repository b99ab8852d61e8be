// How fast is this machine?
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "launch/worker.h"
#include "sensors/reading.h"

namespace torchpulse::bench {

constexpr std::array<const char*, 4> kPrecisions = {"fp64", "fp32", "fp16", "bf16"};
constexpr size_t kFp32 = 1;
// In the order of kPrecisions.
using ByPrecision = std::array<std::optional<double>, kPrecisions.size()>;

struct ModelSpec {
  const char* name;
  const char* label;
  int batch;             // that of PyTorch's announcement of MPS
  int64_t fixed_bytes;   // to train it: weights and gradients
  int64_t sample_bytes;  // and the activations of one sample, rounded up
};

struct ModelSpeed {
  std::optional<int> batch;
  std::optional<double> train_samples_per_s, eval_samples_per_s;
  std::string limit;  // why the batch was lowered, or why nothing was measured
};

struct ModelResult {
  ModelSpec spec;
  ModelSpeed device;
  std::optional<ModelSpeed> cpu;  // absent if the device is the CPU

  std::optional<double> train_speedup() const;
  std::optional<double> eval_speedup() const;
  // Empty if both sides ran the announcement's batch.
  std::string note() const;
};

struct BenchResult {
  bool quick = false;
  std::string torch_version, device_type, device_name, cpu_name;
  int cpu_threads = 0;
  ByPrecision tflops;
  std::array<std::optional<int>, kPrecisions.size()> matmul_size;
  std::optional<double> cpu_tflops;  // in FP32
  std::optional<double> bandwidth_gb_s, launch_latency_us, sync_latency_us;
  std::optional<int> crossover_size;
  std::vector<ModelResult> models;
  std::vector<std::string> warnings;
};

// A quick run abandons a model that is still at work after this long.
constexpr int64_t kQuickLimitNs = 28 * kSecond;

// Called before each part with its number from 1, the count of parts, and its name.
using BenchProgress = std::function<void(int, int, const std::string&)>;

// What a benchmark needs of the world.
struct Bench {
  Ask ask;
  HostReading host;
  bool quick = false;
  BenchProgress progress;
  std::function<int64_t()> clock_ns;
};

// Throws Error if PyTorch cannot be used at all. A single measurement that fails is absent, with a warning.
BenchResult measure(const Bench& bench);

// Measures the user's PyTorch, and watches the sensors for disturbances meanwhile.
BenchResult measure_machine(bool quick, const BenchProgress& progress);

Json bench_json(const BenchResult& result);

}  // namespace torchpulse::bench
