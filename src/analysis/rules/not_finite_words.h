// Phrases that the findings on a diverging loss and on values that are not finite share.
#pragma once

#include "analysis/finding.h"
#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

// "Lower the learning rate, or clip gradients with ...". A whole sentence.
std::string calm_the_updates(const RuleInput& input);

// The sentence that offers `run --find-nan`, from a little before this step.
std::string offer_nan_search(int64_t step);

// "layer blocks.3.mlp (Linear)", "layer [2] (Linear)"
std::string layer_words(const NoteText& name, const NoteText& class_name);

// Adds what `run --find-nan` found to the evidence, and sets the line and the advice.
void add_nan_origin(const RuleInput& input, const NanOriginNote& origin, Finding& finding);

}  // namespace torchpulse::rules
