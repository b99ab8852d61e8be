#pragma once

#include "present/html/markup.h"
#include "store/run.h"

namespace torchpulse::html {

// The models, optimizers and loaders that the script has used.
Html script_section(const Rank& rank);

}  // namespace torchpulse::html
