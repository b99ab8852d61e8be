// What takes the time and the memory: lines, layers, operators and kernels. Each is nothing without its figures.
#pragma once

#include "analysis/report.h"
#include "present/html/markup.h"

namespace torchpulse::html {

Html gpu_sections(const Rank& rank, const GpuAccount& gpu);
Html memory_section(const MemoryAccount& memory);
// The host's lines, and what `run --ops` has timed.
Html cost_sections(const Rank& rank, const Report& report);

}  // namespace torchpulse::html
