// `tune` on a terminal.
#pragma once

#include "base/terminal.h"
#include "tune/fit.h"
#include "tune/result.h"

namespace torchpulse {

// One line each, for the progress.
std::string tune_verdict_line(const tune::Trial& trial, const Terminal& terminal);
std::string tune_verdict_line(const tune::BatchSize& size, const Terminal& terminal);
std::string tune_verdict_line(const tune::FitTrial& trial, const Terminal& terminal);

// `use` is the command that runs the script with the recipe.
std::string tune_text(const tune::Result& result, const std::string& use, const Terminal& terminal);
std::string fit_text(const tune::FitResult& result, const std::string& use, const Terminal& terminal);

}  // namespace torchpulse
