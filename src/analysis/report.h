#pragma once

#include <memory>

#include "analysis/account.h"
#include "analysis/finding.h"
#include "analysis/gpu_account.h"
#include "analysis/memory_account.h"
#include "analysis/ops.h"
#include "analysis/segments.h"
#include "analysis/summary.h"
#include "base/json_fwd.h"

namespace torchpulse {

struct SegmentReport {
  Segment segment;
  bool trains = false;
  Summary summary;
};

// All that is said about a run.
struct Report {
  // Of Run::main()'s main segment, but the peaks of memory are the whole run's, and the count of steps is that of all
  // segments with the main one's source.
  Summary summary;
  std::vector<Summary> ranks;            // the same for each of Run::ranks
  std::vector<SegmentReport> segments;   // of Run::main(); after a partial load, those with steps
  size_t main_segment = 0;               // in `segments`
  std::vector<Finding> findings;         // the most important first
  std::vector<Finding> silenced;         // by the user; they are not in `findings`
  std::optional<OpsProfile> ops;         // of the segment in which `run --ops` took it
  std::string verdict;                   // one sentence
  std::shared_ptr<const Run> main_view;  // of a run with several segments
  Account account;                       // of the steps that `summary` describes
  GpuAccount gpu;                        // of the same
  MemoryAccount memory;                  // of the whole of Run::main()
  bool healthy = false;                  // the verdict says so

  // `run`, which was analyzed, with only the steps that the summaries describe.
  const Run& shown(const Run& run) const { return main_view ? *main_view : run; }
};

Report analyze(const Run& run);

// As Report::summary, without the work of the rest.
Summary summarize_main(const Rank& rank);

// A list of segments stays short: the indices of those to show, among them the main one and those with a finding.
std::vector<size_t> listed_segments(const Report& report, size_t most);

// Of the device that the main rank trained on.
std::string device_name(const Run& run);

// The document of `report --json`.
Json report_json(const Run& run, const Report& report);

}  // namespace torchpulse
