#include "record/project_file.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/toml.h"
#include "base/units.h"

namespace torchpulse {
namespace {

// Absent if the file says nothing to us.
std::optional<ProjectFile> settings_in(const std::string& text) {
  const std::string table = "tool.torchpulse.";
  if (text.find("torchpulse") == std::string::npos) return std::nullopt;
  std::optional<ProjectFile> settings;
  for (const auto& [key, strings] : toml_string_lists(text)) {
    if (!key.starts_with(table)) continue;
    if (!settings) settings.emplace();
    if (key != table + "ignore") {
      settings->complaint = fmt::format("{} is unknown; the only key is `ignore`", key);
    } else if (!strings) {
      settings->complaint = R"(`ignore` needs a list of findings, as in ignore = ["sync-bound"])";
    } else {
      settings->ignored_findings = *strings;
    }
  }
  return settings;
}

}  // namespace

ProjectFile read_project_file(const fs::path& folder) {
  for (fs::path place = folder;; place = place.parent_path()) {
    const fs::path path = place / "pyproject.toml";
    std::optional<ProjectFile> settings;
    std::error_code ignored;
    try {
      if (fs::is_regular_file(path, ignored)) settings = settings_in(try_read_file(path, kMiB).value_or(""));
    } catch (const Error& error) {
      settings = ProjectFile{.complaint = fmt::format("{}, so it silences nothing", error.what())};
    }
    if (settings && !settings->complaint.empty()) settings->complaint.insert(0, path.string() + ": ");
    if (settings || place == place.parent_path()) return settings.value_or(ProjectFile());
  }
}

}  // namespace torchpulse
