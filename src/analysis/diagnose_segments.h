#pragma once

#include "analysis/finding.h"
#include "analysis/segments.h"

namespace torchpulse {

// Joins what the rules have found in each segment of a run, so that the list stays short however many there are.
class SegmentFindings {
 public:
  // Of the main rank.
  SegmentFindings(const std::vector<LoadedSegment>& segments, size_t main) : segments_(segments), main_(main) {}

  void add(size_t segment, std::vector<Finding> findings);
  // One for each rule and line, which says where it was seen. A gain is scaled to the whole run.
  std::vector<Finding> take();

 private:
  struct Group {
    Finding shown;
    size_t shown_segment = 0;
    std::vector<size_t> segments;
    double time_ns = 0;
  };

  std::string divergence_words(const Group& group) const;
  std::string place_words(const Group& group) const;

  const std::vector<LoadedSegment>& segments_;
  size_t main_;
  std::map<std::tuple<std::string, std::string, int, int>, size_t> index_;  // by rule, file, line and repeat
  std::vector<Group> groups_;
};

}  // namespace torchpulse
