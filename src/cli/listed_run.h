#pragma once

#include "store/listing.h"

namespace torchpulse {

// The run's kept listing, or else a new one, which is then kept if `keep` says so. Throws Error for an unreadable run.
Listing listing_of(const fs::path& folder, bool keep);

}  // namespace torchpulse
