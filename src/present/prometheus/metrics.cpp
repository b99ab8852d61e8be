#include "present/prometheus/metrics.h"

#include <algorithm>
#include <initializer_list>

#include "present/prometheus/exposition.h"

namespace torchpulse::prometheus {
namespace {

constexpr int kMaxRanksOfRun = 16;

std::optional<double> scaled(std::optional<double> value, double factor) {
  return value ? std::optional(*value * factor) : std::nullopt;
}

// Its place among `levels`.
std::optional<double> level_of(const std::optional<std::string>& name, std::initializer_list<const char*> levels) {
  const auto level = std::find(levels.begin(), levels.end(), name.value_or(""));
  return level == levels.end() ? std::nullopt : std::optional<double>(level - levels.begin());
}

// Adds a rate's worth of time to a total. While the rate is absent, so is the result: a flat counter would say 0.
std::optional<double> accumulate(std::optional<double>& total, std::optional<double> rate, double seconds) {
  if (!rate) return std::nullopt;
  return total = total.value_or(0) + *rate * seconds;
}

void add_host(Exposition& out, const HostReading& host) {
  out.add("host_cpu_cores", "CPU cores that may be used.", {}, host.cpu_cores);
  out.add("host_cpu_busy_ratio", "Share of those cores' time that was busy in the last second.", {}, host.cpu_busy);
  out.add("host_memory_used_bytes", "Memory in use, without the file cache.", {}, host.memory_used_bytes);
  out.add("host_memory_limit_bytes", "The machine's memory, or the container's limit.", {}, host.memory_total_bytes);
  out.add("host_swap_used_bytes", "Swap in use.", {}, host.swap_used_bytes);
  out.add("host_oom_kills_total", "Processes that the kernel killed for lack of memory.", {}, host.oom_kills);
  out.add("host_memory_pressure_level", "0 normal, 1 warning, 2 critical.", {},
          level_of(host.memory_pressure, {"normal", "warning", "critical"}));
  out.add("host_thermal_pressure_level", "0 nominal, 1 moderate, 2 heavy, 3 trapping, 4 sleeping.", {},
          level_of(host.thermal_pressure, {"nominal", "moderate", "heavy", "trapping", "sleeping"}));
  out.add("host_low_power_mode", "1 in Low Power Mode.", {}, host.low_power_mode);
  out.add("host_on_battery", "1 on battery power.", {}, host.on_battery);
  for (const auto& [part, watts] :
       {std::pair{"cpu", host.cpu_power_w}, {"ane", host.ane_power_w}, {"dram", host.dram_power_w}}) {
    out.add("host_power_watts", "Power drawn by a part of the chip.", Labels().with("part", part), watts);
  }
}

void add_gpu(Exposition& out, const Labels& labels, const GpuReading& gpu) {
  out.add("gpu_info", "The GPU's model.", labels.with("name", gpu.name).with("uuid", gpu.uuid), 1);
  out.add("gpu_busy_ratio", "Share of the last second in which the GPU was busy.", labels, gpu.busy);
  out.add("gpu_sm_active_ratio", "Share of the multiprocessors that were busy.", labels, gpu.sm_active);
  out.add("gpu_tensor_active_ratio", "Share of the time in which tensor cores worked.", labels, gpu.tensor_active);
  out.add("gpu_memory_used_bytes", "GPU memory in use.", labels, gpu.memory_used_bytes);
  out.add("gpu_memory_allocated_bytes", "GPU memory that the driver has allocated.", labels,
          gpu.memory_allocated_bytes);
  out.add("gpu_memory_limit_bytes", "The card's memory, or Metal's working-set limit.", labels, gpu.memory_limit_bytes);
  out.add("gpu_bandwidth_bytes_per_second", "The GPU's memory traffic.", labels, scaled(gpu.bandwidth_gb_s, 1e9));
  out.add("gpu_power_watts", "Power drawn by the GPU.", labels, gpu.power_w);
  out.add("gpu_power_limit_watts", "The GPU's power limit.", labels, gpu.power_limit_w);
  out.add("gpu_clock_hertz", "The GPU's clock while active.", labels, scaled(gpu.clock_mhz, 1e6));
  out.add("gpu_temperature_celsius", "The GPU's temperature.", labels, gpu.temperature_c);
  if (!gpu.throttle) return;
  for (const auto& [reason, held] :
       {std::pair{"heat", gpu.throttle->heat}, {"power", gpu.throttle->power}, {"other", gpu.throttle->other}}) {
    out.add("gpu_throttled", "1 while the driver holds the clock down.", labels.with("reason", reason), held);
  }
}

// What is true only while the run goes on.
void add_running_rank(Exposition& out, const Labels& labels, const top::RankNow& rank) {
  out.add("run_step_duration_seconds", "Mean time of the recent steps.", labels, scaled(rank.step_ms, 1e-3));
  out.add("run_samples_per_second", "Throughput of the recent steps.", labels, rank.samples_per_s);
  out.add("run_tokens_per_second", "Tokens generated, or trained on without padding.", labels,
          rank.requests ? rank.requests->tokens_per_s : rank.tokens_per_s);
  out.add("run_padding_ratio", "Share of the model's input that is padding.", labels, rank.padding_share);
  if (const auto& pace = rank.requests) {
    out.add("run_request_median_seconds", "Median latency of the latest requests.", labels,
            scaled(pace->median_ms, 1e-3));
    out.add("run_request_p95_seconds", "95th percentile of their latency.", labels, scaled(pace->p95_ms, 1e-3));
    out.add("run_first_token_seconds", "Their median time to the first token.", labels,
            scaled(pace->first_token_ms, 1e-3));
  }
  out.add("run_last_step_age_seconds", "Time since the last step ended.", labels, scaled(rank.since_step_ns, 1e-9));
  out.add("run_gpu_busy_ratio", "Share of the recent steps in which the GPU worked.", labels, rank.gpu_busy);
  out.add("run_memory_allocated_bytes", "GPU memory held by tensors.", labels, rank.allocated_bytes);
  out.add("run_memory_reserved_bytes", "GPU memory held by PyTorch's allocator.", labels, rank.reserved_bytes);
  out.add("run_process_memory_bytes", "Memory of the training process.", labels, rank.process_bytes);
  for (size_t phase = 0; rank.phases && phase < kPhaseCount; ++phase) {
    out.add("run_phase_ratio", "Share of the recent steps' time in a phase.", labels.with("phase", kPhaseNames[phase]),
            (*rank.phases)[phase]);
  }
}

void add_findings(Exposition& out, const Labels& labels, const std::vector<Finding>& findings) {
  std::map<std::string, Severity> worst;  // one id can be found on several lines or ranks
  for (const Finding& finding : findings) worst[finding.id] = std::max(worst[finding.id], finding.severity);
  for (const auto& [id, severity] : worst) {
    out.add("run_finding", "1 for each finding about the run.",
            labels.with("finding", id).with("severity", kSeverityNames[static_cast<size_t>(severity)]), 1);
  }
}

void add_run(Exposition& out, const top::RunNow& run) {
  if (run.start_unix_ns == 0) return;  // never yet read
  const Labels labels = Labels().with("run", run.id);
  for (size_t status = 0; status < kStatusNames.size(); ++status) {
    out.add("run_status", "1 for the status that the run has.", labels.with("status", kStatusNames[status]),
            status == static_cast<size_t>(run.status));
  }
  out.add("run_start_time_seconds", "When the run began, since 1970.", labels, scaled(run.start_unix_ns, 1e-9));
  if (!run.device.empty()) out.add("run_info", "Where the run trains.", labels.with("device", run.device), 1);
  add_findings(out, labels, run.findings);
  int count = 0;
  for (const top::RankNow& rank : run.ranks) {
    if (!rank.local || ++count > kMaxRanksOfRun) continue;  // each node serves its own ranks
    const Labels rank_labels = labels.with("rank", rank.rank);
    out.add("run_steps_total", "Steps finished.", rank_labels, rank.steps);
    if (rank.requests) out.add("run_requests_total", "Requests finished.", rank_labels, rank.requests->count);
    out.add("run_loss", "The latest loss.", rank_labels, rank.loss);
    if (run.status == Status::running && run.problem.empty()) add_running_rank(out, rank_labels, rank);
  }
}

}  // namespace

std::string Exporter::render(const top::Scene& scene) {
  const Reading& reading = scene.reading;
  const double seconds = static_cast<double>(reading.time_ns - time_ns_.value_or(reading.time_ns)) / 1e9;
  time_ns_ = reading.time_ns;

  Exposition out;
  out.add("build_info", "The version of torchpulse.", Labels().with("version", TORCHPULSE_VERSION), 1);
  add_host(out, reading.host);
  for (const GpuReading& gpu : reading.gpus) {
    const Labels labels = Labels().with("gpu", gpu.index);
    Totals& totals = totals_[gpu.index];
    add_gpu(out, labels, gpu);
    out.add("gpu_busy_seconds_total", "Time for which the GPU was busy.", labels,
            accumulate(totals.busy_s, gpu.busy, seconds));
    out.add("gpu_energy_joules_total", "Energy used by the GPU.", labels,
            accumulate(totals.energy_j, gpu.power_w, seconds));
  }
  const auto running = [](const top::RunNow& run) { return run.status == Status::running; };
  out.add("runs_active", "Runs being recorded.", {}, std::count_if(scene.runs.begin(), scene.runs.end(), running));
  for (const top::RunNow& run : scene.runs) add_run(out, run);
  return out.text();
}

}  // namespace torchpulse::prometheus
