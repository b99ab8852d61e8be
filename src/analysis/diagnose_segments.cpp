#include "analysis/diagnose_segments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/units.h"
#include "base/words.h"

namespace torchpulse {
namespace {

constexpr std::string_view kDivergence = "loss-not-finite";

std::string ordinal(size_t number) {
  constexpr std::array kEndings = {"th", "st", "nd", "rd"};
  const bool is_teen = number % 100 / 10 == 1;
  return fmt::format("{}{}", number, kEndings[is_teen || number % 10 > 3 ? 0 : number % 10]);
}

// "a, b and c", or the first few and how many more.
std::string short_list(std::vector<std::string> items) {
  constexpr size_t kListed = 5;
  if (items.size() > kListed + 1) {
    const size_t more = items.size() - kListed;
    items.resize(kListed);
    items.push_back(format_count(static_cast<int64_t>(more)) + " more");
  }
  const std::string last = items.back();
  items.pop_back();
  return items.empty() ? last : fmt::format("{} and {}", fmt::join(items, ", "), last);
}

bool spoils_a_model(const Finding& finding) {
  return finding.severity != Severity::info &&
         has_word("not-learning stale-gradients wrong-mode loss-diverging output-not-finite", finding.id);
}

}  // namespace

void SegmentFindings::add(size_t segment, std::vector<Finding> findings) {
  std::map<std::tuple<std::string, std::string, int>, int> seen;
  for (Finding& finding : findings) {
    const Location place = finding.location.value_or(Location());
    const int repeat = seen[{finding.id, place.file, place.line}]++;
    const auto [entry, is_new] = index_.try_emplace({finding.id, place.file, place.line, repeat}, groups_.size());
    Group& group = is_new ? groups_.emplace_back() : groups_[entry->second];
    group.segments.push_back(segment);
    group.time_ns += static_cast<double>(segments_[segment].time_ns);
    const bool is_plainer = finding.severity == group.shown.severity && segment == main_ && finding.id != kDivergence;
    if (!is_new && finding.severity <= group.shown.severity && !is_plainer) continue;
    group.shown = std::move(finding);
    group.shown_segment = segment;
  }
}

// Empty unless each training segment has a model of its own.
std::string SegmentFindings::divergence_words(const Group& group) const {
  std::set<std::vector<int64_t>> models;
  std::vector<std::string> diverged;
  for (size_t i = 0; i < segments_.size(); ++i) {
    if (!segments_[i].trains) continue;
    if (!models.insert(segments_[i].segment.modules).second) return "";
    if (std::binary_search(group.segments.begin(), group.segments.end(), i)) diverged.push_back(ordinal(models.size()));
  }
  if (models.size() < 2 || diverged.empty()) return "";
  if (diverged.size() == models.size()) return fmt::format("All {} models diverged. ", models.size());
  return fmt::format("The {} of {} models diverged. ", short_list(diverged), models.size());
}

std::string SegmentFindings::place_words(const Group& group) const {
  const size_t shown = group.shown_segment + 1;
  if (group.segments.size() == 1) return fmt::format(" This is in segment {} of {}.", shown, segments_.size());
  return fmt::format(" Seen in {} of {} segments; these figures are segment {}'s.", group.segments.size(),
                     segments_.size(), shown);
}

std::vector<Finding> SegmentFindings::take() {
  // Time that is lost in a smaller part of the run is not worth a user's attention.
  constexpr double kLeastShare = 0.2;
  double total_ns = 0;
  for (const LoadedSegment& segment : segments_) total_ns += static_cast<double>(segment.time_ns);
  std::vector<Finding> findings;
  for (Group& group : groups_) {
    Finding& finding = group.shown;
    const double share = total_ns > 0 ? group.time_ns / total_ns : 1;
    const bool in_main = std::binary_search(group.segments.begin(), group.segments.end(), main_);
    if (finding.id == kDivergence) {
      if (finding.severity == Severity::critical) finding.evidence.insert(0, divergence_words(group));
    } else if (share < kLeastShare && !in_main && !spoils_a_model(finding)) {
      continue;
    } else {
      finding.weight *= share;
      if (finding.expected_speedup > 0) finding.expected_speedup = 1 / (1 - share + share / *finding.expected_speedup);
    }
    finding.evidence += place_words(group);
    finding.segment = static_cast<int64_t>(group.shown_segment) + 1;
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace torchpulse
