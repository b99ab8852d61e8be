#include "record/locations.h"

#include <algorithm>

#include "base/secrets.h"
#include "base/text.h"
#include "base/units.h"
#include "knowledge/silencing.h"

namespace torchpulse {
namespace {

constexpr int kLinesAround = 2;
constexpr size_t kMaxLineBytes = 240, kMaxFilesKept = 16;

// A secret's name may stand some lines above it.
constexpr int kLinesOfStatement = 4;
constexpr size_t kMaxScannedBytes = 4096;

// The lines from `first` to `last`, which count from 1.
std::vector<std::string> shareable_lines(const std::vector<std::string>& lines, int first, int last) {
  const int first_scanned = std::max(1, first - kLinesOfStatement);
  std::string code;
  for (int line = first_scanned; line <= last; ++line) code += lines[line - 1].substr(0, kMaxScannedBytes) + '\n';
  const std::vector<std::string> cleaned = split(code_without_secrets(code), '\n');
  std::vector<std::string> shareable;
  for (int line = first; line <= last; ++line) {
    const std::string& original = lines[line - 1];
    const bool is_clean = cleaned.at(line - first_scanned) == original.substr(0, kMaxScannedBytes);
    std::string text = is_clean ? original.substr(0, kMaxLineBytes) : "# (left out: it may hold a secret)";
    // The comment that silences a finding outlasts the rest of its line.
    if (const auto ids = silencing_comment(original); ids && text != original)
      text = text.substr(0, is_clean ? text.find('#') : text.npos) + "  " + silencing_comment_text(*ids);
    if (text.ends_with('\r')) text.pop_back();
    shareable.push_back(std::move(text));
  }
  return shareable;
}

// The innermost `for` whose body holds the line, within its function; 0 if there is none.
int loop_around(const std::vector<std::string>& lines, int line) {
  constexpr int kMostLinesBack = 200;
  size_t outer_than = std::string::npos;
  for (int at = line; at >= std::max(1, line - kMostLinesBack); --at) {
    const std::string& text = lines[at - 1];
    const size_t indent = text.find_first_not_of(" \t\r");
    if (indent >= outer_than || text[indent] == '#' || text[indent] == ')') continue;
    outer_than = indent;
    const std::string_view statement = std::string_view(text).substr(indent);
    if (statement.starts_with("for ")) return at;
    if (statement.starts_with("def ") || statement.starts_with("class ")) break;
  }
  return 0;
}

Location with_context(Location place, const std::vector<std::string>& lines) {
  const auto count = static_cast<int>(lines.size());
  if (place.line < 1 || place.line > count) return place;
  place.context_line = std::max(1, place.line - kLinesAround);
  place.context = shareable_lines(lines, place.context_line, std::min(count, place.line + kLinesAround));
  place.loop_line = loop_around(lines, place.line);
  if (place.loop_line > 0) place.loop = shareable_lines(lines, place.loop_line, place.loop_line).front();
  return place;
}

}  // namespace

void Locations::define(const std::string& file, const std::string& name, const std::string& text) {
  defined_[file] = {name, split(text, '\n')};
}

Location Locations::complete(Location place) {
  if (const auto cell = defined_.find(place.file); cell != defined_.end()) {
    place.file = cell->second.name;
    return with_context(std::move(place), cell->second.lines);
  }
  const fs::path path = (working_folder_ / place.file).lexically_normal();
  const fs::path relative = path.lexically_relative(working_folder_);
  if (!relative.empty() && *relative.begin() != "..") place.file = relative.string();

  if (sources_.size() > kMaxFilesKept) sources_.clear();
  const auto [source, is_new] = sources_.try_emplace(path.string());
  std::error_code ignored;
  if (is_new && path.extension() == ".py" && fs::is_regular_file(path, ignored)) {
    source->second = split(try_read_file(path, kMiB).value_or(""), '\n');
  }
  return with_context(std::move(place), source->second);
}

}  // namespace torchpulse
