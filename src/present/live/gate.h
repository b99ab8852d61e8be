// Who may see the live pages. They show source lines, and loopback alone does not keep those private: the machine's
// other users can reach it, and so can any web site that is open in a browser, by giving its own name that address.
#pragma once

#include <optional>

#include "present/http/server.h"

namespace torchpulse::live {

// 128 random bits, in hexadecimal. Throws Error if the system gives none.
std::string new_token();

// The request's path after "/TOKEN". Nothing if it lacks the token, or names a host other than this machine's loopback.
// Any port will do, since an SSH tunnel may have another.
std::optional<std::string> admitted_path(const http::Request& request, std::string_view token);

}  // namespace torchpulse::live
