// Findings that the user has silenced, by a comment on their line or in pyproject.toml. They are set aside after all
// else is worked out, so silencing changes no figure and no other finding.
#pragma once

#include "analysis/report.h"

namespace torchpulse {

// Moves them from report.findings to report.silenced. True if a warning or a critical finding is among them.
bool silence_findings(const RunInfo& info, Report& report);

// `of_the_rest` is the verdict on report.findings alone, which is of use only if a problem is left there.
std::string verdict_after_silencing(const Report& report, const std::string& of_the_rest);

// "2 findings are silenced: sync-bound at train.py:41, gpu-unused."
std::string silenced_sentence(const Report& report);

// On the ids that are to be silenced but are no finding's. Empty if there is none.
std::string unknown_ids_sentence(const RunInfo& info, const Report& report);

// For decisions that rest on what is so, whatever the user wants to hear.
std::vector<Finding> with_silenced(const Report& report);

}  // namespace torchpulse
