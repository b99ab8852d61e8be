// What other rules must know of operators that MPS runs on the CPU: their waits and their time show in no phase.
#pragma once

#include "store/notes.h"

namespace torchpulse::rules {

constexpr double kFallbackWeight = 0.4;

// False for an operator that is rare, or that ran only outside the steps that were watched.
bool recurs(const CpuFallbackNote& note);

}  // namespace torchpulse::rules
