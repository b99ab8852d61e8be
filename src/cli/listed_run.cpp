#include "cli/listed_run.h"

#include "analysis/report.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse {

Listing listing_of(const fs::path& folder, bool keep) {
  constexpr int64_t kStepsSummarised = 20'000;
  const uint64_t stamp = content_stamp(run_files(folder));
  if (auto kept = kept_listing(folder, stamp)) return *std::move(kept);

  const Run run = load_run(folder, {.last_steps = kStepsSummarised});
  const Summary summary = summarize_main(run.main());
  const Listing listing{.name = run.info.name,
                        .command = run.info.command,
                        .status = run.info.status,
                        .start_unix_ns = run.info.start_unix_ns,
                        .duration_ns = run.info.duration_ns,
                        .device = run.main().device.type,
                        .steps = summary.step_count,
                        .median_ms = summary.median_ms,
                        .last_loss = summary.last_loss};
  if (keep) keep_listing(folder, stamp, listing);
  return listing;
}

}  // namespace torchpulse
