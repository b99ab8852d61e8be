#include <algorithm>
#include <cmath>

#include "analysis/breakdown.h"
#include "analysis/location_json.h"
#include "analysis/outlook.h"
#include "analysis/recipe_status.h"
#include "analysis/report.h"
#include "analysis/smoothed_loss.h"
#include "base/json.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

Json steps_json(StepSource source, const Summary& summary) {
  const bool found = source != StepSource::none;
  return {{"count", summary.step_count},
          {"source", found ? Json(kStepSourceNames[static_cast<size_t>(source)]) : Json()},
          {"median_ms", summary.median_ms},
          {"mean_ms", summary.mean_ms},
          {"p95_ms", summary.p95_ms},
          {"batch_size", summary.batch_size},
          {"samples_per_s", summary.samples_per_s},
          {"warmup", summary.warmup_steps}};
}

Json phases_json(const Summary& summary) {
  Json shares = Json::object();
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    shares[std::string(kPhaseNames[phase])] = summary.mean_ms ? Json(summary.phases[phase]) : Json();
  }
  return shares;
}

Json loss_json(const Summary& summary) { return {{"first", summary.first_loss}, {"last", summary.last_loss}}; }

Json segments_json(const Report& report) {
  Json list = Json::array();
  for (const auto& [segment, trains, summary] : report.segments) {
    list.push_back({{"number", segment.number},
                    {"kind", trains ? "training" : "inference"},
                    {"model", segment.model.empty() ? Json() : Json(segment.model)},
                    {"step", step_words(segment)},
                    {"main", list.size() == report.main_segment},
                    {"steps", steps_json(segment.source, summary)},
                    {"phases", phases_json(summary)},
                    {"gpu", {{"busy", summary.gpu_busy}}},
                    {"loss", loss_json(summary)}});
  }
  return list;
}

Json findings_json(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"id", finding.id},
                    {"severity", kSeverityNames[static_cast<size_t>(finding.severity)]},
                    {"expected_speedup", finding.expected_speedup},
                    {"rank", finding.rank},
                    {"segment", finding.segment},
                    {"location", location_json(finding.location)},
                    {"evidence", finding.evidence},
                    {"advice", finding.advice}});
  }
  return list;
}

Json account_json(const Account& account, const Summary& summary) {
  if (account.entries.empty()) return {};
  Json entries = Json::array();
  for (const AccountEntry& entry : account.entries) {
    entries.push_back({{"kind", kAccountKindNames[static_cast<size_t>(entry.kind)]},
                       {"name", entry.name},
                       {"share", entry.share},
                       {"time_ms", entry.share * summary.mean_ms.value_or(0)},
                       {"location", location_json(entry.location)},
                       {"expected_speedup", entry.expected_speedup}});
  }
  return {{"necessary_share", account.share(AccountEntry::Kind::necessary)},
          {"lost_share", account.share(AccountEntry::Kind::lost)},
          {"unexplained_share", account.share(AccountEntry::Kind::unexplained)},
          {"entries", entries},
          {"limits", account.limits}};
}

Json lines_json(const Rank& rank, const Summary& summary) {
  Json list = Json::array();
  for (const CostlyLine& line : costly_lines(rank, summary)) {
    const Site& site = *line.site;
    list.push_back({{"location", location_json(site.location)},
                    {"phase", kPhaseNames[static_cast<size_t>(site.phase)]},
                    {"call", site.call},
                    {"calls", site.calls},
                    {"time_ms", static_cast<double>(site.time_ns) / 1e6},
                    {"share", line.share},
                    {"cost_share", line.cost_share}});
  }
  return list;
}

Json field_json(const std::string& text) { return text; }

Json field_json(double number) {
  const bool whole = std::abs(number) < 1e15 && number == std::floor(number);
  return whole ? Json(static_cast<int64_t>(number)) : Json(number);
}

template <typename Kind>
Json notes_json(const Rank& rank) {
  Json list = Json::array();
  for (const Kind& note : notes_of<Kind>(rank)) {
    Json& entry = list.emplace_back(Json{{"location", location_json(note.location)}});
    for (const auto& [key, field] : stored_note(note).fields)
      entry[key] = std::visit([](const auto& value) { return field_json(value); }, field);
  }
  return list;
}

// What the script set up: its models, optimizers, loaders and batch shapes.
Json setup_json(const Rank& rank) {
  return {{"models", notes_json<ModelNote>(rank)},
          {"optimizers", notes_json<OptimizerNote>(rank)},
          {"loaders", notes_json<LoaderNote>(rank)},
          {"shapes", notes_json<ShapeNote>(rank)}};
}

Json recipe_status_json(const Run& run) {
  Json list = Json::array();
  for (const SettingStatus& status : recipe_status(run.info, run.main())) {
    list.push_back({{"name", status.name},
                    {"value", status.value},
                    {"state", kSettingStateNames[static_cast<size_t>(status.state)]},
                    {"reason", status.fell_short() ? Json(status.reason) : Json()}});
  }
  return list;
}

Json run_json(const Run& run) {
  const RunInfo& info = run.info;
  return {{"folder", run.folder},
          {"name", info.name},
          {"command", info.command},
          {"start_unix_s", static_cast<double>(info.start_unix_ns) / 1e9},
          {"duration_s", static_cast<double>(info.duration_ns) / 1e9},
          {"host", info.host},
          {"system", info.system + " " + info.system_version},
          {"torchpulse", info.torchpulse_version},
          {"python", run.ranks.empty() ? Json() : Json(run.main().python_version)},
          {"torch", run.ranks.empty() ? Json() : Json(run.main().torch_version)},
          {"environment", info.environment},
          {"settings", info.settings}};
}

}  // namespace

Json report_json(const Run& whole, const Report& report) {
  const Run& run = report.shown(whole);
  const Rank& main = run.main();
  const Summary& summary = report.summary;
  int64_t dropped = 0;
  Json ranks = Json::array();
  for (size_t i = 0; i < run.ranks.size(); ++i) {
    const Rank& rank = run.ranks[i];
    dropped += std::clamp<int64_t>(rank.dropped_events, 0, int64_t{1} << 40);
    ranks.push_back({{"rank", rank.rank},
                     {"host", rank.host},
                     {"steps", steps_json(rank.source, report.ranks[i])},
                     {"phases", phases_json(report.ranks[i])}});
  }
  Json scalars = Json::object();
  for (const auto& [name, points] : whole.main().scalars)
    scalars[name] = points.empty() ? Json() : Json(points.back().value);

  Json loss = loss_json(summary);
  loss["smoothed"] = last_smoothed_loss(main);

  Json gpu = {{"busy", summary.gpu_busy},
              {"source", summary.gpu_source.empty() ? Json() : Json(summary.gpu_source)},
              {"power_w", summary.power_w},
              {"energy_j", summary.energy_j},
              {"energy_per_step_j", summary.energy_per_step_j}};
  add_gpu_json(report.gpu, gpu);
  Json memory = {{"peak_allocated_bytes", summary.peak_allocated_bytes},
                 {"peak_reserved_bytes", summary.peak_reserved_bytes},
                 {"peak_process_bytes", summary.peak_process_bytes},
                 {"peak_workers_bytes", summary.peak_workers_bytes},
                 {"growth_bytes_per_step", summary.growth_bytes_per_step}};
  add_memory_json(report.memory, memory);

  return {{"schema", 1},
          {"status", kStatusNames[static_cast<size_t>(run.info.status)]},
          {"exit_code", run.info.exit_code},
          {"signal", run.info.signal},
          {"dropped_events", dropped},
          {"verdict", report.verdict},
          {"healthy", report.healthy},
          {"account", account_json(report.account, summary)},
          {"device", {{"type", main.device.type}, {"name", device_name(run)}}},
          {"steps", steps_json(main.source, summary)},
          {"phases", phases_json(summary)},
          {"named_phases", named_phase_shares(main, summary)},
          {"gpu", gpu},
          {"memory", memory},
          {"loss", loss},
          {"progress", outlook_json(outlook_of(whole.main(), whole.info.status))},
          {"segments", segments_json(report)},
          {"scalars", scalars},
          {"ranks", ranks},
          {"findings", findings_json(report.findings)},
          {"silenced", findings_json(report.silenced)},
          {"lines", lines_json(main, summary)},
          {"setup", setup_json(whole.main())},
          {"recipe", recipe_status_json(whole)},
          {"run", run_json(run)},
          {"missing", run.info.missing}};
}

}  // namespace torchpulse
