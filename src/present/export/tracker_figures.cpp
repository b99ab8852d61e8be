#include "present/export/tracker_figures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/silence.h"
#include "base/json.h"
#include "base/text.h"

namespace torchpulse {
namespace {

std::string tracker_findings_text(const Report& report) {
  std::string text;
  for (const Finding& finding : report.findings) {
    const auto& place = finding.location;
    text +=
        fmt::format("{} ({}){}: {} {}\n", finding.id, kSeverityNames[static_cast<size_t>(finding.severity)],
                    place ? fmt::format(" at {}:{}", place->file, place->line) : "", finding.evidence, finding.advice);
  }
  if (!report.silenced.empty()) text += silenced_sentence(report) + '\n';
  if (text.empty()) return "none";
  text.pop_back();
  // MLflow's limit for a tag is 5,000 characters.
  constexpr size_t kMostBytes = 4900;
  return text.size() > kMostBytes ? valid_utf8(text.substr(0, kMostBytes)) + "…" : text;
}

Json tracker_document(const Run& run, const Report& report, const Summary& summary, const std::string& prefix) {
  Json metrics = Json::object();
  const auto add = [&](const std::string& name, std::optional<double> value) {
    if (value && std::isfinite(*value)) metrics[prefix + name] = *value;
  };
  add("steps", summary.step_count);
  add("step_ms", summary.median_ms);
  add("step_p95_ms", summary.p95_ms);
  add("samples_per_s", summary.samples_per_s);
  if (const auto& requests = report.requests; report.infers() && requests) {
    add("requests", requests->count);
    add("request_ms", requests->median_ms);
    add("tokens_per_s", requests->tokens_per_s);
  }
  add("gpu_busy", summary.gpu_busy);
  add("gpu_power_w", summary.power_w);
  add("peak_allocated_bytes", summary.peak_allocated_bytes);
  add("peak_process_bytes", summary.peak_process_bytes);
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    if (summary.phases[phase] > 0) add(fmt::format("{}_share", kPhaseNames[phase]), summary.phases[phase]);
  }
  add("problems", std::count_if(report.findings.begin(), report.findings.end(),
                                [](const Finding& finding) { return finding.severity != Severity::info; }));
  Json pids = Json::array();
  for (const Rank& rank : run.ranks) pids.push_back(rank.pid);
  const Json texts = {{"torchpulse/verdict", report.verdict},
                      {"torchpulse/findings", tracker_findings_text(report)},
                      {"torchpulse/run", run.folder}};
  return {{"pids", pids}, {"metrics", metrics}, {"texts", texts}};
}

// The number of the segment that a tracker's run is about, or nothing for the whole run.
std::optional<int64_t> segment_since(const Run& run, int64_t since_unix_ns) {
  std::vector<LoadedSegment> segments = segments_of(run.main());
  if (segments.size() < 2) return std::nullopt;
  const StepSource source = segments[main_segment(segments)].segment.source;
  std::erase_if(segments, [source](const LoadedSegment& loaded) { return loaded.segment.source != source; });
  const auto is_earlier = [&](const LoadedSegment& loaded) {
    return run.info.start_unix_ns + loaded.segment.start_ns < since_unix_ns;
  };
  if (segments.size() < 2 || !is_earlier(segments.front())) return std::nullopt;
  if (is_earlier(segments.back())) return segments.back().segment.number;
  std::erase_if(segments, is_earlier);
  return segments[main_segment(segments)].segment.number;
}

}  // namespace

Json live_tracker_figures(const Run& run, const Report& report) {
  // An evaluation that follows the training does not replace its figures, but the next model of a sweep does.
  const Summary* latest = &report.summary;
  for (const SegmentReport& part : report.segments) {
    if (part.segment.source == report.segments[report.main_segment].segment.source) latest = &part.summary;
  }
  return tracker_document(run, report, *latest, "torchpulse/");
}

Json closing_tracker_figures(const Run& run, int64_t since_unix_ns) {
  const std::optional<int64_t> number = segment_since(run, since_unix_ns);
  const Report report = number ? analyze(numbered_view(run, *number)) : analyze(run);
  return tracker_document(run, report, report.summary, "torchpulse/summary/");
}

}  // namespace torchpulse
