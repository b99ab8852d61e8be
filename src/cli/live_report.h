#pragma once

#include "cli/segment_option.h"

namespace torchpulse {

// `report --live`. It ends only by a signal, or by throwing Error. Without `names` it follows the latest run.
[[noreturn]] void serve_live_report(const std::vector<std::string>& names, double port, const SegmentOption& segment);

}  // namespace torchpulse
