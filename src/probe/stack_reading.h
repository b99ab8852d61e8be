// What a stack says about the work that is being done. Nothing here runs Python code, and all of it needs the GIL.
#pragma once

#include <optional>

#include "probe/object.h"
#include "wire/records.h"

namespace torchpulse::probe {

// The functions from `frame` outwards run the loop: a step has ended in them. `anew` forgets those of before.
void note_loop_functions(PyFrameObject* frame, bool anew);

// The line, what it has called and its role. The caller adds the activity and the weight.
std::optional<wire::Sample> read_stack(PyFrameObject* innermost);

}  // namespace torchpulse::probe
