// Each writes whole files or nothing, and throws Error if it cannot.
#pragma once

#include "analysis/report.h"
#include "base/files.h"

namespace torchpulse {

void export_csv(const Run& run, const fs::path& file);
void export_perfetto(const Run& run, const fs::path& file);
void export_tensorboard(const Run& run, const Report& report, const fs::path& folder);

}  // namespace torchpulse
