#include "analysis/new_warnings.h"

#include <algorithm>

namespace torchpulse {
namespace {

std::string place_key(const Finding& finding) {
  return finding.location ? finding.location->file + ':' + std::to_string(finding.location->line) : "";
}

}  // namespace

std::vector<Finding> NewWarnings::take(const std::vector<Finding>& findings, bool is_final) {
  std::map<std::string, std::set<std::string>> places;  // by id
  for (const Finding& finding : findings) {
    if (finding.severity != Severity::info) places[finding.id].insert(place_key(finding));
  }
  std::vector<Finding> news;
  for (const Finding& finding : findings) {
    const bool is_settled = is_final || finding.severity == Severity::critical || ids_before_.contains(finding.id);
    if (finding.severity == Severity::info || !is_settled) continue;
    const std::string place = place_key(finding);
    std::vector<Told>& told = told_[finding.id];
    const auto is_here = [&](const Told& earlier) { return earlier.place == place; };
    const auto has_moved = [&](const Told& earlier) { return !places[finding.id].contains(earlier.place); };
    auto same = std::find_if(told.begin(), told.end(), is_here);
    if (same == told.end()) same = std::find_if(told.begin(), told.end(), has_moved);
    if (same == told.end()) same = told.insert(told.end(), {place, Severity::info});
    if (finding.severity > same->severity) news.push_back(finding);
    *same = {place, std::max(same->severity, finding.severity)};
  }
  ids_before_.clear();
  for (const auto& entry : places) ids_before_.insert(entry.first);
  return news;
}

}  // namespace torchpulse
