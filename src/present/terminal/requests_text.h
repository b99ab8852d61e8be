#pragma once

#include "analysis/requests.h"
#include "present/terminal/text_page.h"

namespace torchpulse {

// The figures of each kind of request, and the time of each model in it.
void add_requests(TextPage& page, const Requests& requests);

}  // namespace torchpulse
