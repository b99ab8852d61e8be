#include "bench/bench.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/clock.h"
#include "bench/disturbance.h"
#include "bench/references.h"
#include "launch/python.h"
#include "launch/reply.h"
#include "sensors/machine.h"

namespace torchpulse::bench {
namespace {

std::optional<double> times_faster(std::optional<double> rate, std::optional<double> baseline) {
  return rate && baseline ? std::optional(*rate / *baseline) : std::nullopt;
}

template <typename Values>
Json by_precision_json(const Values& values) {
  Json json = Json::object();
  for (size_t i = 0; i < kPrecisions.size(); ++i) json[kPrecisions[i]] = values[i];
  return json;
}

Json model_json(const ModelResult& model) {
  const ModelSpeed& cpu = model.cpu ? *model.cpu : model.device;
  return {{"name", model.spec.name},
          {"label", model.spec.label},
          {"train_speedup", model.train_speedup()},
          {"eval_speedup", model.eval_speedup()},
          {"reference_batch", model.spec.batch},
          {"batch", model.device.batch},
          {"cpu_batch", cpu.batch},
          {"train_samples_per_s", model.device.train_samples_per_s},
          {"eval_samples_per_s", model.device.eval_samples_per_s},
          {"cpu_train_samples_per_s", cpu.train_samples_per_s},
          {"cpu_eval_samples_per_s", cpu.eval_samples_per_s},
          {"note", text_or_null(model.note())}};
}

Json reference_json(const Reference& reference) {
  Json json = {{"name", reference.name},
               {"kind", reference.measured ? "measured" : "peak"},
               {"this_machine", reference.this_machine}};
  json.update(by_precision_json(reference.tflops));
  json["source"] = reference.source;
  return json;
}

// Reads the sensors between the worker's answers, so that reading them disturbs nothing.
class Watch {
 public:
  Watch() : last_(machine_.read_settled(300 * kMillisecond)) { disturbances.before(last_); }

  const HostReading& host() const { return last_.host; }

  void look(std::optional<int> pid) {
    if (!pid || now_ns() - last_ns_ < 2 * kSecond) return;
    const auto process = read_process(*pid);
    if (!process) return;
    last_ = machine_.read();
    const int64_t now = now_ns();
    const int64_t used = process->cpu_time_ns - (pid == pid_ ? cpu_time_ns_ : 0);
    disturbances.during(last_, *pid, static_cast<double>(used) / static_cast<double>(now - last_ns_));
    last_ns_ = now;
    pid_ = pid;
    cpu_time_ns_ = process->cpu_time_ns;
  }

  Disturbances disturbances;

 private:
  Machine machine_;
  Reading last_;
  int64_t last_ns_ = now_ns();
  std::optional<int> pid_;
  int64_t cpu_time_ns_ = 0;
};

}  // namespace

std::optional<double> ModelResult::train_speedup() const {
  return cpu ? times_faster(device.train_samples_per_s, cpu->train_samples_per_s) : std::nullopt;
}

std::optional<double> ModelResult::eval_speedup() const {
  return cpu ? times_faster(device.eval_samples_per_s, cpu->eval_samples_per_s) : std::nullopt;
}

std::string ModelResult::note() const {
  std::vector<std::string> parts;
  const auto describe = [&](const ModelSpeed& speed, const char* side) {
    if (speed.limit.empty()) return;
    parts.push_back(speed.batch ? fmt::format("batch lowered from {} to {} on the {} ({})", spec.batch, *speed.batch,
                                              side, speed.limit)
                                : fmt::format("not measured on the {}: {}", side, speed.limit));
  };
  describe(device, cpu ? "GPU" : "CPU");
  if (cpu) describe(*cpu, "CPU");
  return fmt::format("{}", fmt::join(parts, "; "));
}

BenchResult measure_machine(bool quick, const BenchProgress& progress) {
  const int64_t quick_end = now_ns() + kQuickLimitNs;
  bool reached_models = false;
  Worker worker(python_module("torchpulse._bench"));
  Watch watch;
  const Ask ask = [&](const std::string& call, const Json& arguments) {
    reached_models |= call == "model";
    Reply reply = worker.ask(call, arguments, quick && reached_models ? quick_end - now_ns() : 600 * kSecond);
    // Before the work is warmed up, and not between its rounds: a GPU that idles lowers its clock.
    if (call != "time") watch.look(worker.pid());
    return reply;
  };
  BenchResult result = measure({ask, watch.host(), quick, progress, now_ns});
  for (const std::string& warning : watch.disturbances.warnings()) result.warnings.push_back(warning);
  return result;
}

Json bench_json(const BenchResult& result) {
  Json models = Json::array(), references = Json::array();
  for (const ModelResult& model : result.models) models.push_back(model_json(model));
  for (const Reference& reference : references_for(result)) references.push_back(reference_json(reference));
  return {{"schema", 1},
          {"quick", result.quick},
          {"torch_version", result.torch_version},
          {"device", {{"type", result.device_type}, {"name", result.device_name}}},
          {"cpu", {{"name", result.cpu_name}, {"threads", result.cpu_threads}}},
          {"matmul_tflops", by_precision_json(result.tflops)},
          {"matmul_size", by_precision_json(result.matmul_size)},
          {"cpu_matmul_tflops", result.cpu_tflops},
          {"bandwidth_gb_s", result.bandwidth_gb_s},
          {"launch_latency_us", result.launch_latency_us},
          {"sync_latency_us", result.sync_latency_us},
          {"crossover_size", result.crossover_size},
          {"models", models},
          {"references", references},
          {"warnings", result.warnings}};
}

}  // namespace torchpulse::bench
