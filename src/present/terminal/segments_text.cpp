#include "present/terminal/segments_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"

namespace torchpulse {
namespace {

using SegmentCells = std::array<std::string, 7>;
// The cells that a narrow terminal does without, first to last.
constexpr std::array<size_t, 3> kSparedCells = {5, 4, 1};

SegmentCells segment_cells(const SegmentReport& listed) {
  const Summary& summary = listed.summary;
  return {std::to_string(listed.segment.number),
          listed.trains ? "training" : "inference",
          clip(printable(listed.segment.model), 24),
          format_count(summary.step_count),
          summary.median_ms ? format_duration(*summary.median_ms * 1e6) : "n/a",
          format_number(summary.samples_per_s),
          summary.last_loss ? format_number(summary.first_loss) + " → " + format_number(summary.last_loss) : ""};
}

std::array<int, 7> cell_widths(const std::vector<SegmentCells>& rows, int columns) {
  std::array<int, 7> widths{};
  for (const SegmentCells& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  for (const size_t spared : kSparedCells) {
    int total = 0;
    for (const int width : widths) total += width > 0 ? width + 2 : 0;
    if (total > columns) widths[spared] = 0;
  }
  return widths;
}

std::string segment_line(const SegmentCells& row, const std::array<int, 7>& widths, int columns) {
  std::string line;
  for (size_t i = 0; i < row.size(); ++i) {
    if (widths[i] == 0) continue;
    const std::string padding(static_cast<size_t>(widths[i] - display_width(row[i])), ' ');
    const bool is_words = i == 1 || i == 2 || i == 6;
    line += "  " + (is_words ? row[i] + padding : padding + row[i]);
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return clip(line, columns);
}

}  // namespace

std::string segments_text(const Report& report, const Terminal& terminal, int columns) {
  constexpr size_t kMostListed = 8;
  const std::vector<size_t> listed = listed_segments(report, kMostListed);
  const auto has_loss = [&report](size_t index) { return report.segments[index].summary.last_loss.has_value(); };
  const bool any_loss = std::any_of(listed.begin(), listed.end(), has_loss);
  std::vector<SegmentCells> rows = {{"", "kind", "model", "steps", "median", "samples/s", any_loss ? "loss" : ""}};
  for (const size_t index : listed) rows.push_back(segment_cells(report.segments[index]));
  const auto widths = cell_widths(rows, columns);

  std::string text = terminal.paint(Ink::dim, segment_line(rows[0], widths, columns)) + '\n';
  for (size_t i = 0; i < listed.size(); ++i) {
    const size_t skipped = listed[i] - (i == 0 ? 0 : listed[i - 1] + 1);
    if (skipped > 0)
      text += terminal.paint(Ink::dim, fmt::format("  … {} more", format_count(static_cast<int64_t>(skipped)))) + '\n';
    text += segment_line(rows[i + 1], widths, columns) + '\n';
  }
  return text;
}

}  // namespace torchpulse
