// The summary's accounts of the GPU's time and of memory. Each adds nothing where there is none.
#pragma once

#include "analysis/report.h"
#include "present/terminal/text_page.h"

namespace torchpulse {

void add_gpu_time(TextPage& page, const GpuAccount& gpu);
void add_idle_lines(TextPage& page, const GpuAccount& gpu);
void add_memory_parts(TextPage& page, const MemoryAccount& memory);

}  // namespace torchpulse
