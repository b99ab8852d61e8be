// As much of TOML as finding a list of words in somebody's pyproject.toml needs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace torchpulse {

using TomlStringLists = std::map<std::string, std::optional<std::vector<std::string>>>;

// Each key by its full name, as "tool.ruff.lint.select", with its value if that is a list of strings. Escapes are left
// as they are written. Throws Error, naming the line, where the text cannot be TOML.
TomlStringLists toml_string_lists(std::string_view text);

}  // namespace torchpulse
