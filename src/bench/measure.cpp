// What is measured, at which sizes, for how long.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "bench/bench.h"
#include "bench/stopwatch.h"
#include "knowledge/device_kind.h"
#include "knowledge/release.h"
#include "knowledge/shortage.h"
#include "launch/reply.h"

namespace torchpulse::bench {
namespace {

constexpr std::array<ModelSpec, 3> kModels = {{{"resnet50", "ResNet-50", 128, 300 * kMiB, 100 * kMiB},
                                               {"bert-base", "BERT-base", 64, 1000 * kMiB, 130 * kMiB},
                                               {"vgg16", "VGG-16", 64, 1600 * kMiB, 130 * kMiB}}};

// All in seconds.
struct Pace {
  double measurement;     // spent on one figure
  double longest_matmul;  // sizes stop growing before one product would take longer
  double longest_step;    // and batches, before one training step would
  double last_start;      // no model starts after this much time
};
constexpr Pace kQuickPace = {0.25, 0.12, 0.4, 24};
constexpr Pace kFullPace = {1.5, 0.6, 5, HUGE_VAL};
constexpr const char* kOutOfTime = "--quick ran out of time";
constexpr double kGlance = 0.01;  // enough to choose a size by

bool ran_out_of_memory(const std::string& error) {
  return shortage_in(error) != Shortage::none || error.find("SIGKILL") != error.npos;
}

double teraflops(int size, double seconds) { return 2.0 * size * size * size / seconds / 1e12; }

class BenchRun {
 public:
  explicit BenchRun(const Bench& bench)
      : bench_(bench), pace_(bench.quick ? kQuickPace : kFullPace), start_ns_(bench.clock_ns()) {}

  BenchResult run() {
    describe();
    for (size_t precision = 0; precision < kPrecisions.size(); ++precision) measure_matmul(precision);
    measure_memory();
    measure_against_cpu();
    for (const ModelSpec& spec : kModels) {
      announce(spec.label);
      ModelResult model{spec, measure_model(spec, result_.device_type)};
      if (has_gpu()) model.cpu = measure_model(spec, "cpu");
      result_.models.push_back(model);
    }
    if (!unsteady_.empty()) {
      result_.warnings.push_back(fmt::format("The timings of {} were unsteady: something else may have been running.",
                                             fmt::join(unsteady_, ", ")));
    }
    return result_;
  }

 private:
  bool has_gpu() const { return device_kind(result_.device_type) != DeviceKind::cpu; }

  void announce(const std::string& part) {
    constexpr int kParts = 3 + kPrecisions.size() + kModels.size();
    bench_.progress(++parts_, kParts, part);
  }

  void describe() {
    announce("loading PyTorch");
    const Reply reply = bench_.ask("describe", {});
    if (!reply.ok()) throw Error(fmt::format("cannot use PyTorch ({}); torchpulse doctor says why", reply.error));
    result_.quick = bench_.quick;
    result_.torch_version = text_at(reply.value, "torch_version");
    if (parse_release(result_.torch_version) < kOldestSupportedTorch) {
      throw Error(fmt::format("bench needs PyTorch {} or later, and this is {}; upgrade it",
                              kOldestSupportedTorch.text(), result_.torch_version));
    }
    result_.device_type = text_at(reply.value, "type");
    result_.cpu_name = bench_.host.cpu_name;
    result_.cpu_threads = reply.value.value("threads", 1);
    // A Mac's GPU has the name of its chip, and shares the host's memory.
    result_.device_name = reply.value.value("name", bench_.host.cpu_name);
    const int64_t total = bench_.host.memory_total_bytes.value_or(8 * kGiB);
    host_bytes_ = std::max(total - bench_.host.memory_used_bytes.value_or(0), total / 4);
    const int64_t shared = std::min(host_bytes_, reply.value.value("memory_limit_bytes", host_bytes_));
    device_bytes_ = reply.value.value("memory_bytes", shared);
  }

  int64_t room_on(const std::string& device) const {
    return (device_kind(device) == DeviceKind::cpu ? host_bytes_ : device_bytes_) / 4 * 3;
  }

  // Seconds for a figure that is reported.
  std::optional<double> figure(const std::string& name, const std::string& work, const Json& arguments) {
    const Timing timing = time_work(bench_.ask, work, arguments, pace_.measurement);
    if (!timing.ok()) {
      result_.warnings.push_back(fmt::format("{} was not measured: {}", name, timing.error));
      return std::nullopt;
    }
    if (timing.spread > 0.2) unsteady_.push_back(name);
    return timing.seconds;
  }

  static Json matmul(const std::string& device, size_t precision, int size) {
    return {{"device", device}, {"dtype", kPrecisions[precision]}, {"size", size}};
  }

  // Doubling the size takes eight times as long.
  int largest_matmul(const std::string& device, size_t precision) const {
    const int64_t three_matrices = precision == 0 ? 24 : 12;
    int size = 128;
    for (; size < 8192 && three_matrices * 4 * size * size < room_on(device); size *= 2) {
      const Timing timing = time_work(bench_.ask, "matmul", matmul(device, precision, size), kGlance);
      if (!timing.ok()) return std::max(size / 2, 128);
      if (8 * timing.seconds > pace_.longest_matmul) break;
    }
    return size;
  }

  void measure_matmul(size_t precision) {
    const std::string name = fmt::format("{} matmul", kPrecisions[precision]);
    announce(name);
    if (precision == 0 && device_kind(result_.device_type) == DeviceKind::mps) return;
    const int size = largest_matmul(result_.device_type, precision);
    if (const auto seconds = figure(name, "matmul", matmul(result_.device_type, precision, size))) {
      result_.tflops[precision] = teraflops(size, *seconds);
      result_.matmul_size[precision] = size;
    }
  }

  void measure_memory() {
    announce("bandwidth and latency");
    const auto stream = [&](const char* name, int64_t elements, bool wait) {
      return figure(name, "stream", {{"device", result_.device_type}, {"elements", elements}, {"wait", wait}});
    };
    // Far beyond any cache.
    const int64_t bytes = std::min(has_gpu() ? kGiB : 256 * kMiB, room_on(result_.device_type) / 4);
    if (const auto seconds = stream("bandwidth", bytes / 4, false)) {
      result_.bandwidth_gb_s = 2 * static_cast<double>(bytes) / *seconds / 1e9;
    }
    if (const auto seconds = stream("launch latency", 1, false)) result_.launch_latency_us = *seconds * 1e6;
    if (!has_gpu()) return;
    if (const auto seconds = stream("read latency", 1, true)) result_.sync_latency_us = *seconds * 1e6;
  }

  void measure_against_cpu() {
    announce("the CPU's matmul");
    result_.cpu_tflops = result_.tflops[kFp32];
    if (!has_gpu()) return;
    const int largest = largest_matmul("cpu", kFp32);
    const auto seconds = figure("the CPU's matmul", "matmul", matmul("cpu", kFp32, largest));
    result_.cpu_tflops = seconds ? std::optional(teraflops(largest, *seconds)) : std::nullopt;
    result_.crossover_size = find_crossover(largest);
  }

  // The first size from which the GPU wins three times in a row, or up to the largest.
  std::optional<int> find_crossover(int largest) const {
    std::optional<int> first_win;
    for (int size = 8; size <= largest && (!first_win || size < 8 * *first_win); size *= 2) {
      const double budget = pace_.measurement / 10;
      const Timing gpu = time_work(bench_.ask, "matmul", matmul(result_.device_type, kFp32, size), budget);
      const Timing cpu = time_work(bench_.ask, "matmul", matmul("cpu", kFp32, size), budget);
      if (!gpu.ok() || !cpu.ok()) break;
      first_win = gpu.seconds < cpu.seconds ? std::optional(first_win.value_or(size)) : std::nullopt;
    }
    return first_win;
  }

  Timing time_model(const ModelSpec& spec, const std::string& device, int batch, bool train) const {
    const Json arguments = {{"device", device}, {"name", spec.name}, {"batch", batch}, {"train", train}};
    return time_work(bench_.ask, "model", arguments,
                     batch == 1 && device_kind(device) != DeviceKind::cpu ? kGlance : pace_.measurement);
  }

  bool out_of_time() const { return static_cast<double>(bench_.clock_ns() - start_ns_) > pace_.last_start * kSecond; }

  // Trains with ever larger batches, for as long as memory and time allow.
  ModelSpeed measure_model(const ModelSpec& spec, const std::string& device) {
    if (out_of_time()) return {.limit = kOutOfTime};
    const int64_t fitting = (room_on(device) - spec.fixed_bytes) / spec.sample_bytes;
    if (fitting < 1) return {.limit = "too little free memory"};
    int ceiling = static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::min<int64_t>(fitting, spec.batch))));

    ModelSpeed speed;
    for (int batch = 1; batch > speed.batch.value_or(0);) {
      const Timing timing = time_model(spec, device, batch, true);
      if (!timing.ok() && out_of_time()) return {speed.batch, speed.train_samples_per_s, {}, kOutOfTime};
      if (!timing.ok() && (!speed.batch || !ran_out_of_memory(timing.error))) return {.limit = timing.error};
      if (!timing.ok()) {
        batch = ceiling = batch / 2;
        continue;
      }
      speed = {.batch = batch, .train_samples_per_s = batch / timing.seconds};
      const double affordable = std::min<double>(batch * pace_.longest_step / timing.seconds, ceiling);
      if (!out_of_time()) batch = static_cast<int>(std::bit_floor(static_cast<unsigned>(affordable)));
    }
    if (speed.batch != spec.batch) speed.limit = speed.batch == ceiling ? "memory" : "time";
    if (const Timing timing = time_model(spec, device, *speed.batch, false); timing.ok()) {
      speed.eval_samples_per_s = *speed.batch / timing.seconds;
    } else if (out_of_time()) {
      speed.limit = kOutOfTime;
    } else {
      result_.warnings.push_back(fmt::format("Evaluating {} on {} failed: {}", spec.label, device, timing.error));
    }
    return speed;
  }

  const Bench& bench_;
  const Pace pace_;
  const int64_t start_ns_;
  int64_t host_bytes_ = 0, device_bytes_ = 0;  // free
  int parts_ = 0;
  std::vector<std::string> unsteady_;
  BenchResult result_;
};

}  // namespace

BenchResult measure(const Bench& bench) { return BenchRun(bench).run(); }

}  // namespace torchpulse::bench
