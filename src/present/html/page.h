#pragma once

#include "present/html/markup.h"

namespace torchpulse::html {

// The whole document around `body`, with its style and script. `kind` is shown beside the logo: "Run report".
std::string page(std::string_view title, std::string_view kind, const Html& body);

// The same for a page that is served, and asks its server for a newer `body` every second. It sends `edition` along, so
// that the server can answer that there is none. `runs_link` leads to the list of runs.
std::string live_page(std::string_view title, const Html& body, std::string_view edition, std::string_view runs_link);

}  // namespace torchpulse::html
