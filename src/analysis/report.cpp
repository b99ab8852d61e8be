#include "analysis/report.h"

#include <algorithm>
#include <set>

#include "analysis/diagnose.h"
#include "analysis/diagnose_segments.h"
#include "analysis/verdict.h"

namespace torchpulse {
namespace {

std::vector<Summary> summarize_ranks(const Run& run) {
  std::vector<Summary> summaries;
  for (const Rank& rank : run.ranks) summaries.push_back(summarize(rank));
  return summaries;
}

// `summary` is that of the rank's main segment.
void add_whole_run(const Rank& rank, Summary& summary) {
  const std::vector<LoadedSegment> segments = segments_of(rank);
  if (segments.size() < 2) return;
  summary.step_count = steps_of_source(rank, segments[main_segment(segments)].segment.source);
  add_memory_peaks(rank, summary);
}

// Other ranks are judged with it if they have gone through the same segments.
Run view_at(const Run& run, const std::vector<std::vector<LoadedSegment>>& segments, size_t index) {
  Run view{run.folder, run.info};
  for (size_t i = 0; i < run.ranks.size(); ++i) {
    const bool is_alike = segments[i].size() == segments[0].size() && segments[i][index].has_steps &&
                          segments[i][index].segment.source == segments[0][index].segment.source;
    if (is_alike) view.ranks.push_back(segment_view(run.ranks[i], segments[i], index));
  }
  return view;
}

void analyze_segments(const Run& run, Report& report) {
  std::vector<std::vector<LoadedSegment>> segments;
  for (const Rank& rank : run.ranks) segments.push_back(segments_of(rank));
  const size_t main = main_segment(segments[0]);
  SegmentFindings findings(segments[0], main);
  for (size_t index = 0; index < segments[0].size(); ++index) {
    const LoadedSegment& loaded = segments[0][index];
    if (!loaded.has_steps) continue;
    const Run view = index == main ? Run() : view_at(run, segments, index);
    const Run& judged = index == main ? *report.main_view : view;
    const std::vector<Summary> summaries = summarize_ranks(judged);
    if (index == main) report.main_segment = report.segments.size();
    report.segments.push_back({loaded.segment, loaded.trains, summaries.front()});
    if (auto ops = ops_profile(judged.main())) report.ops = std::move(ops);
    findings.add(index, diagnose(judged, summaries, RuleScope::segment));
  }
  report.findings = findings.take();

  const Run counted = counted_view(run);
  for (Finding& finding : diagnose(counted, summarize_ranks(counted), RuleScope::process))
    report.findings.push_back(std::move(finding));
  sort_by_importance(report.findings);
}

}  // namespace

Report analyze(const Run& run) {
  Report report;
  if (has_several_segments(run)) report.main_view = std::make_shared<Run>(main_view(run));
  const Run& shown = report.shown(run);
  report.ranks = summarize_ranks(shown);
  if (run.main().segments.size() > 1) {
    analyze_segments(run, report);
  } else {
    for (const LoadedSegment& loaded : segments_of(run.main()))
      report.segments.push_back({loaded.segment, loaded.trains, report.ranks.front()});
    report.findings = diagnose(shown, report.ranks);
    report.ops = ops_profile(run.main());
  }
  for (size_t i = 0; i < run.ranks.size(); ++i) add_whole_run(run.ranks[i], report.ranks[i]);
  if (!report.ranks.empty()) report.summary = report.ranks.front();
  report.gpu = gpu_account(shown.main(), report.summary);
  report.memory = memory_account(run.info, run.main(), report.summary);
  add_verdict(run, report);
  return report;
}

Summary summarize_main(const Rank& rank) {
  if (rank.segments.size() < 2) return summarize(rank);
  const std::vector<LoadedSegment> segments = segments_of(rank);
  Summary summary = summarize(segment_view(rank, segments, main_segment(segments)));
  add_whole_run(rank, summary);
  return summary;
}

std::vector<size_t> listed_segments(const Report& report, size_t most) {
  const size_t count = report.segments.size();
  if (count == 0) return {};
  std::set<size_t> listed = {report.main_segment, count - 1};
  for (size_t i = 0; i < count && listed.size() + 1 < most; ++i) {
    const auto is_about_it = [&](const Finding& finding) {
      return finding.segment == report.segments[i].segment.number;
    };
    if (std::any_of(report.findings.begin(), report.findings.end(), is_about_it)) listed.insert(i);
  }
  for (size_t i = 0; i < count && listed.size() < most; ++i) listed.insert(i);
  return {listed.begin(), listed.end()};
}

std::string device_name(const Run& run) {
  const Device& device = run.main().device;
  return device.name.empty() && device.type == "cpu" ? run.info.cpu_name : device.name;
}

}  // namespace torchpulse
