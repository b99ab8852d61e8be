// What a name says about the value that it is given.
#pragma once

#include <cstdint>
#include <string_view>

namespace torchpulse::secrets {

// Weakest first. In machine learning most keys index a dictionary, and most tokens are pieces of text.
enum class Secrecy : uint8_t {
  none,     // lr, max_tokens, pad_token, token_file
  key,      // key, remote_key: a secret if the value does not read as words
  token,    // token, my_token: a secret unless the value is a short word
  certain,  // password, api_key, HF_TOKEN, Authorization
};

Secrecy secrecy_of(std::string_view name);

// `as_setting` is for an option, a variable or a URL's parameter: those pass on keys and tokens of any form.
bool is_secret_value(Secrecy secrecy, std::string_view value, bool as_setting = false);

}  // namespace torchpulse::secrets
