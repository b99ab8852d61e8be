// The files that the user names for a verb to write.
#pragma once

#include <cstdint>

#include "base/files.h"

namespace torchpulse {

enum class OutputKind : uint8_t { page, csv, perfetto, snapshot, tune_document };

// Throws Error if writing to `path` would destroy something: a file that is not empty, and whose content is not that
// of an earlier output of this kind. Call it before the work, so that a slip of the hand costs no time either.
void refuse_to_replace_other_file(const fs::path& path, OutputKind kind);

}  // namespace torchpulse
