// What the text of a line suggests. A sample shows how long a line takes, but native code leaves no trace of what it
// is.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "store/run.h"

namespace torchpulse::rules {

// Whether the code has one of `calls` at the start of a name: `read_` is in pd.read_csv, but not in spread_out.
bool line_calls(std::string_view line, std::initializer_list<std::string_view> calls);

bool mentions_pytorch(std::string_view line);

// Whether it asks Python or PyTorch to free memory.
bool calls_collector(std::string_view line);

// A function of a well-known library other than PyTorch, as "np.linalg.svd" or "time.sleep". Empty if there is none.
std::string library_call_in(std::string_view line);

enum class LoopOver : uint8_t {
  nothing,    // the line is in no loop
  structure,  // layers, weights, time steps or epochs: a larger batch does not make it longer
  samples,
  unknown,
};

// Of the innermost `for` around the line, or of a comprehension on it.
LoopOver loop_over(const Location& location);

// Where that loop begins.
Location loop_start(const Location& location);

}  // namespace torchpulse::rules
