#include <cmath>

#include "analysis/outlook.h"
#include "analysis/report.h"
#include "base/json.h"
#include "present/top/views.h"

namespace torchpulse::top {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json host_json(const HostReading& host) {
  return {{"cpu_name", text_or_null(host.cpu_name)},
          {"cpu_cores", host.cpu_cores},
          {"cpu_busy", host.cpu_busy},
          {"memory_used_bytes", host.memory_used_bytes},
          {"memory_total_bytes", host.memory_total_bytes},
          {"swap_used_bytes", host.swap_used_bytes},
          {"memory_pressure", host.memory_pressure},
          {"thermal_pressure", host.thermal_pressure},
          {"low_power_mode", host.low_power_mode},
          {"on_battery", host.on_battery},
          {"cpu_power_w", host.cpu_power_w},
          {"ane_power_w", host.ane_power_w},
          {"dram_power_w", host.dram_power_w}};
}

Json gpu_json(const GpuReading& gpu) {
  Json processes = Json::array();
  for (const GpuProcess& process : gpu.processes) {
    processes.push_back({{"pid", process.pid},
                         {"name", text_or_null(process.name)},
                         {"busy", process.busy},
                         {"memory_bytes", process.memory_bytes}});
  }
  const auto& throttle = gpu.throttle;
  return {{"name", text_or_null(gpu.name)},
          {"index", gpu.index},
          {"uuid", text_or_null(gpu.uuid)},
          {"cores", gpu.cores},
          {"busy", gpu.busy},
          {"clock_mhz", gpu.clock_mhz},
          {"max_clock_mhz", gpu.max_clock_mhz},
          {"power_w", gpu.power_w},
          {"power_limit_w", gpu.power_limit_w},
          {"temperature_c", gpu.temperature_c},
          {"memory_used_bytes", gpu.memory_used_bytes},
          {"memory_allocated_bytes", gpu.memory_allocated_bytes},
          {"memory_limit_bytes", gpu.memory_limit_bytes},
          {"sm_active", gpu.sm_active},
          {"tensor_active", gpu.tensor_active},
          {"bandwidth_gb_s", gpu.bandwidth_gb_s},
          {"throttle",
           throttle ? Json{{"heat", throttle->heat}, {"power", throttle->power}, {"other", throttle->other}} : Json()},
          {"processes", processes}};
}

Json rank_json(const RankNow& rank) {
  Json phases = Json::object();
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    phases[std::string(kPhaseNames[phase])] = rank.phases ? Json((*rank.phases)[phase]) : Json();
  }
  Json requests, tokens;
  if (const auto& pace = rank.requests) {
    requests = {{"count", pace->count},
                {"median_ms", pace->median_ms},
                {"p95_ms", pace->p95_ms},
                {"first_token_ms", pace->first_token_ms},
                {"tokens_per_s", pace->tokens_per_s}};
  }
  if (rank.padding_share) tokens = {{"per_s", rank.tokens_per_s}, {"padding_share", rank.padding_share}};
  return {{"rank", rank.rank},
          {"pid", rank.pid},
          {"steps", rank.steps},
          {"progress", outlook_json(rank.outlook)},
          {"step_ms", rank.step_ms},
          {"steps_per_s", rank.steps_per_s},
          {"samples_per_s", rank.samples_per_s},
          {"requests", requests},
          {"tokens", tokens},
          {"since_step_s", rank.since_step_ns ? Json(static_cast<double>(*rank.since_step_ns) / 1e9) : Json()},
          {"phases", phases},
          {"loss", rank.loss},
          {"gpu_busy", rank.gpu_busy},
          {"allocated_bytes", rank.allocated_bytes},
          {"reserved_bytes", rank.reserved_bytes},
          {"process_bytes", rank.process_bytes}};
}

// The figures of the lowest rank stand for the run, as in a report.
Json run_json(const RunNow& run) {
  Json json = {{"name", run.name},
               {"folder", run.folder},
               {"status", kStatusNames[static_cast<size_t>(run.status)]},
               {"device", text_or_null(run.device)},
               {"duration_s", static_cast<double>(run.duration_ns) / 1e9},
               {"error", text_or_null(run.problem)}};
  json.update(rank_json(run.ranks.empty() ? RankNow{} : run.ranks.front()));
  json.erase("rank");
  if (run.ranks.empty()) json["pid"] = nullptr;
  if (run.ranks.empty() && !run.problem.empty()) json["steps"] = json["duration_s"] = nullptr;
  Json& ranks = json["ranks"] = Json::array();
  for (const RankNow& rank : run.ranks) ranks.push_back(rank_json(rank));
  json["findings"] = report_json(Run{}, Report{.findings = run.findings})["findings"];
  return json;
}

}  // namespace

Json json_view(const Scene& scene) {
  Json gpus = Json::array(), runs = Json::array(), absent = Json::array();
  for (const GpuReading& gpu : scene.reading.gpus) gpus.push_back(gpu_json(gpu));
  for (const RunNow& run : scene.runs) runs.push_back(run_json(run));
  for (const Absence& absence : scene.reading.absent) {
    absent.push_back({{"reading", absence.reading}, {"reason", absence.reason}});
  }
  return {{"schema", 1},
          {"time_unix_s", scene.unix_ns ? Json(static_cast<double>(*scene.unix_ns) / 1e9) : Json()},
          {"host", host_json(scene.reading.host)},
          {"gpus", gpus},
          {"runs", runs},
          {"absent", absent}};
}

}  // namespace torchpulse::top
