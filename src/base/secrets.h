// Keeps passwords, tokens and keys out of the files that torchpulse writes, since those are made to be shared.
//
// A secret is known in three ways: by the name that it is given (--token X, "password": "X", ?sig=X), by its own form
// (a vendor's prefix, a URL's password, a long random string), or by being the same text as one found elsewhere. Each
// becomes "***". The time taken grows with the length of the text, whatever it holds.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/json_fwd.h"

namespace torchpulse {

// Prose, a shell's line, JSON, a header or a traceback. What is a secret in `context` is one in `text` too.
std::string text_without_secrets(std::string_view text, std::string_view context = "");

// Python source, in which only literals and comments can be secrets. It keeps its number of lines.
std::string code_without_secrets(std::string_view code);

// The words of a command.
std::vector<std::string> without_secrets(std::vector<std::string> words);

// Every text in the document, but not its keys.
Json json_without_secrets(Json json);

// Rewrites a log. Throws Error if it cannot.
void remove_secrets_from_file(const fs::path& path);

// From now on, the secrets in this command and in our environment are hidden wherever else they turn up, as in an
// error message that repeats one. Call it before any thread starts.
void remember_secrets(const std::vector<std::string>& command);

}  // namespace torchpulse
