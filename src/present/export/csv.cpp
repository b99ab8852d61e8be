#include <fmt/format.h>

#include <cmath>
#include <iterator>

#include "analysis/segments.h"
#include "present/export/buffered_file.h"
#include "present/export/export.h"
#include "present/export/step_table.h"

namespace torchpulse {
namespace {

// Some spreadsheets split at semicolons too.
std::string csv_field(const std::string& text) {
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace

void export_csv(const Run& run, const fs::path& file) {
  exports::BufferedFile out(file);
  const exports::StepTable table(run);
  std::string line = "step,rank,start_s";
  for (const exports::Column& column : table.columns()) line += ',' + csv_field(column.name);
  const bool with_segments = has_several_segments(run);
  out.write(line + (with_segments ? ",segment\n" : "\n"));
  for (const Rank& rank : run.ranks) {
    const std::vector<LoadedSegment> segments = segments_of(rank);
    size_t segment = 0;
    table.for_each_row(rank, 0, [&](int64_t number, const Step& step, const exports::Cells& cells) {
      line = fmt::format("{},{},{}", number, rank.rank, static_cast<double>(step.start_ns) / 1e9);
      for (const std::optional<double>& cell : cells) {
        line += ',';
        // A NaN with its sign bit set would be written as -nan.
        if (cell) fmt::format_to(std::back_inserter(line), "{}", std::isnan(*cell) ? std::abs(*cell) : *cell);
      }
      while (segment + 1 < segments.size() && segments[segment + 1].segment.first_step <= number) ++segment;
      if (with_segments) line += fmt::format(",{}", segments[segment].segment.number);
      out.write(line += '\n');
    });
  }
  out.commit();
}

}  // namespace torchpulse
