#pragma once

#include "store/run.h"

namespace torchpulse {

enum class Severity : uint8_t { info, warning, critical };
constexpr std::array<std::string_view, 3> kSeverityNames = {"info", "warning", "critical"};

struct Finding {
  std::string id;
  Severity severity = Severity::info;
  std::optional<double> expected_speedup;
  std::optional<int> rank;  // only in a run of several
  std::optional<Location> location;
  std::string evidence;  // whole sentences
  std::string advice;
  double weight = 0;  // orders findings of one severity: the share of the run that the fault spoils, 0 to 1
  std::optional<int64_t> segment;  // the number of the one that its figures are from; only in a run of several
  // The share of a step that the fault takes, for the account. Without it the account goes by expected_speedup.
  std::optional<double> lost_share;
};

}  // namespace torchpulse
