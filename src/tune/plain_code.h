#pragma once

#include "tune/measurement.h"

namespace torchpulse::tune {

// The lines of Python that do what the recipe does, with the framework's own options if the script uses one.
// `statuses` are those of a trial with the recipe.
std::vector<std::string> plain_code(const Recipe& recipe, const ScriptFacts& facts,
                                    const std::vector<SettingStatus>& statuses = {});

}  // namespace torchpulse::tune
