// What is sent to the script's Weights & Biases or MLflow run: {"pids", "metrics", "texts"}. `pids` are the processes
// that the figures are of; the other two map a key to a number or to a text.
#pragma once

#include "analysis/report.h"

namespace torchpulse {

// Of the latest steps. `run` is a partial load.
Json live_tracker_figures(const Run& run, const Report& report);

// For a tracker's run that began at `since_unix_ns` and now ends. In a sweep, those of its own segment.
Json closing_tracker_figures(const Run& run, int64_t since_unix_ns);

}  // namespace torchpulse
