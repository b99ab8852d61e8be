// Phrases that several rules use, in the terms of the user's device and framework.
#pragma once

#include <string>
#include <string_view>

#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

// "84% of the time (63.4 ms of a 75.5 ms step)"
std::string share_of_step(const RuleInput& input, double time);

// "1 time", "1,024 times"
std::string counted(double count, std::string_view noun);

// "once a step", "3 times a step", "every 20 steps"
std::string how_often(double calls_per_step);

// "train.py:30"
std::string place_of(const Location& location);

std::string batch_size_option(const RuleInput& input);

// Whole sentences on how to need less memory. `how_far` follows "Lower the batch size".
std::string use_less_memory(const RuleInput& input, const std::string& how_far = "");

}  // namespace torchpulse::rules
