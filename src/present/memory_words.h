#pragma once

#include "analysis/memory_account.h"

namespace torchpulse {

const char* memory_heading(const MemoryAccount& memory);

// On frozen weights, the limit, and the largest batch.
std::vector<std::string> memory_sentences(const MemoryAccount& memory);

}  // namespace torchpulse
