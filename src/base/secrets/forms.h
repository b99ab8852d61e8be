// Secrets that show by their own form.
#pragma once

#include "base/secrets/span.h"

namespace torchpulse::secrets {

// Whether it is made of words and short numbers, as "layer1.weight" and "val_loss" are and a key is not.
bool reads_as_words(std::string_view value);

// Private keys, the passwords and random parts of URLs, tokens with a vendor's prefix, and long random strings.
void find_by_form(std::string_view text, Spans& found);

}  // namespace torchpulse::secrets
