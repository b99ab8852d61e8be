// Reads what a script printed as it failed.
#pragma once

#include <string>
#include <string_view>

#include "tune/measurement.h"

namespace torchpulse::tune {

// Whether a failed script's output says that memory ran out, on any device.
bool says_out_of_memory(std::string_view output);

// The line of a failed script's output that best says why.
std::string cause_of_failure(std::string_view output);

// In every text of the measurement that may quote the script.
void hide_secrets(Measurement& measurement);

}  // namespace torchpulse::tune
