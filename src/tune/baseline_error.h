#pragma once

#include "base/error.h"
#include "tune/measurement.h"

namespace torchpulse::tune {

// The script could not be measured as it is.
struct BaselineError : Error {
  BaselineError(const std::string& message, std::string scripts_output)
      : Error(message), output(std::move(scripts_output)) {}
  std::string output;
};

// Throws the BaselineError for a run of the script as it is that was not measured.
[[noreturn]] void refuse_baseline(const Measurement& run);

}  // namespace torchpulse::tune
