// Tells a failure that the protection caused from one that is the script's own.
#pragma once

#include <set>

#include "launch/protection.h"

namespace torchpulse {

// The names of the files and folders that exist in `copy`, a mirror of "/", and not in the real tree.
std::set<std::string> names_only_in(const fs::path& copy);

// If the failure that `output` ends with is of a kind that this protection causes: how it does, and the remedy.
// `private_names` are those of the files that only redirected Python can see.
std::optional<std::string> find_obstacle(const Protection& protection, std::string_view output,
                                         const std::set<std::string>& private_names);

// The sentence for the user, from the failure's own line and what find_obstacle() returned.
std::string protection_failure_text(std::string_view failure, std::string_view obstacle);

}  // namespace torchpulse
