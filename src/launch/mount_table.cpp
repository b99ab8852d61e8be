#include "launch/mount_table.h"

#include "base/text.h"
#include "launch/paths.h"

namespace torchpulse {
namespace {

// The kernel writes a space, tab, newline or backslash as \ and three octal digits.
std::string without_octal_escapes(const std::string& field) {
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    if (field[i] == '\\' && i + 3 < field.size()) {
      text += static_cast<char>(std::strtol(field.substr(i + 1, 3).c_str(), nullptr, 8));
      i += 3;
    } else {
      text += field[i];
    }
  }
  return text;
}

}  // namespace

MountTable parse_mount_table(std::string_view text) {
  constexpr size_t kPointField = 4;
  MountTable table;
  for (const std::string& line : split(text, '\n')) {
    const std::vector<std::string> fields = split(line, ' ');
    const auto separator = std::find(fields.begin(), fields.end(), "-");
    if (fields.size() <= kPointField || fields.end() - separator < 2) continue;
    table[without_octal_escapes(fields[kPointField])] = separator[1];
  }
  return table;
}

std::vector<fs::path> mounts_directly_below(const MountTable& table, const fs::path& folder) {
  std::vector<fs::path> points;
  // Paths sort by their parts, so all that lies below one follows it at once.
  for (auto mount = table.upper_bound(folder); mount != table.end() && lies_in(mount->first, folder); ++mount) {
    if (points.empty() || !lies_in(mount->first, points.back())) points.push_back(mount->first);
  }
  return points;
}

}  // namespace torchpulse
