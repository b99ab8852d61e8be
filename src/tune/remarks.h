// What a result says beside its figures: what they leave out, and which budget would have done.
#pragma once

#include "tune/standings.h"

namespace torchpulse::tune {

// `untried` has the seconds that each candidate would have taken, by its text.
std::vector<std::string> remarks(const Lab& lab, Standings& standings, const Result& result,
                                 const std::map<std::string, double>& untried);

}  // namespace torchpulse::tune
