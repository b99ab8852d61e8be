#pragma once

#include "present/html/markup.h"
#include "store/run.h"

namespace torchpulse::html {

// How far the run has come, or had come when it was cut short. Nothing for one that finished, or without a total.
Html progress_card(const Run& run);

}  // namespace torchpulse::html
