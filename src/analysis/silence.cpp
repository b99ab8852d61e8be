#include "analysis/silence.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "analysis/diagnose.h"
#include "base/files.h"
#include "knowledge/silencing.h"

namespace torchpulse {
namespace {

bool is_silenced(const RunInfo& info, const Finding& finding) {
  const auto is_among = [&finding](const std::vector<std::string>& ids) {
    return std::find(ids.begin(), ids.end(), finding.id) != ids.end();
  };
  if (is_among(info.ignored_findings)) return true;
  const auto ids = finding.location ? silencing_comment(finding.location->source()) : std::nullopt;
  return ids && (ids->empty() || is_among(*ids));
}

int64_t count_above_info(const std::vector<Finding>& findings) {
  return std::count_if(findings.begin(), findings.end(), [](auto& found) { return found.severity != Severity::info; });
}

}  // namespace

bool silence_findings(const RunInfo& info, Report& report) {
  for (Finding& finding : std::exchange(report.findings, {})) {
    std::vector<Finding>& list = is_silenced(info, finding) ? report.silenced : report.findings;
    list.push_back(std::move(finding));
  }
  return count_above_info(report.silenced) > 0;
}

std::string verdict_after_silencing(const Report& report, const std::string& of_the_rest) {
  const int64_t silenced = count_above_info(report.silenced);
  if (count_above_info(report.findings) > 0)
    return fmt::format("{} {} more {} silenced.", of_the_rest, silenced, silenced == 1 ? "is" : "are");
  return silenced == 1 ? "1 problem found, which is silenced."
                       : fmt::format("{} problems found, all silenced.", silenced);
}

std::string silenced_sentence(const Report& report) {
  std::vector<std::string> names;
  for (const Finding& finding : report.silenced) {
    const auto& place = finding.location;
    names.push_back(place
                        ? fmt::format("{} at {}:{}", finding.id, fs::path(place->file).filename().string(), place->line)
                        : finding.id);
  }
  return fmt::format("{} {} silenced: {}.", names.size(), names.size() == 1 ? "finding is" : "findings are",
                     fmt::join(names, ", "));
}

std::string unknown_ids_sentence(const RunInfo& info, const Report& report) {
  std::set<std::string> ids(info.ignored_findings.begin(), info.ignored_findings.end());
  for (const Finding& finding : report.findings) {
    const auto named = finding.location ? silencing_comment(finding.location->source()) : std::nullopt;
    if (named) ids.insert(named->begin(), named->end());
  }
  std::erase_if(ids, is_finding_id);
  if (ids.empty()) return "";
  return fmt::format("Nothing is silenced by `{}`. Spell a finding's id as the report does, such as sync-bound.",
                     fmt::join(ids, "`, `"));
}

std::vector<Finding> with_silenced(const Report& report) {
  std::vector<Finding> findings = report.findings;
  findings.insert(findings.end(), report.silenced.begin(), report.silenced.end());
  return findings;
}

}  // namespace torchpulse
