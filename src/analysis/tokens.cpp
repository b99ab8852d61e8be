#include "analysis/tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "base/json.h"
#include "base/stats.h"
#include "base/text.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

// The width of the run's batches over that of the counted ones, which in a sorted dataset have the shortest texts. It
// is 1 unless they differ clearly, since a batch's longest text says little about its others.
double width_over_counted(const Rank& rank, const std::vector<PaddingNote>& counted) {
  constexpr double kClearly = 1.4;
  std::map<int64_t, double> widths;  // by shape, if the model's first input has rows and columns
  bool is_the_texts = false;
  for (const ShapeNote& shape : notes_of<ShapeNote>(rank)) {
    const std::vector<std::string> inputs = split(shape.text.value_or(""), ',');
    const std::vector<std::string> lengths = inputs.empty() ? inputs : split(inputs.front(), 'x');
    if (lengths.size() != 2) continue;
    widths[shape.id.value_or(-1)] = std::strtod(lengths[1].c_str(), nullptr);
    is_the_texts |=
        inputs.front() == fmt::format("{}x{}", counted.front().rows.value_or(0), counted.front().width.value_or(0));
  }
  std::vector<double> of_steps, of_counted;
  for (const Step& step : rank.steps) {
    if (const auto known = widths.find(step.shape); known != widths.end()) of_steps.push_back(known->second);
  }
  for (const PaddingNote& note : counted) of_counted.push_back(static_cast<double>(note.width.value_or(0)));
  if (!is_the_texts || of_steps.empty()) return 1;
  const double ratio = *mean(of_steps) / *mean(of_counted);
  return ratio > kClearly || (ratio > 0 && ratio < 1 / kClearly) ? ratio : 1;
}

}  // namespace

std::optional<Tokens> tokens_of(const Rank& rank, const Summary& summary) {
  std::vector<PaddingNote> notes = notes_of<PaddingNote>(rank);
  std::erase_if(notes, [](const PaddingNote& note) { return !(note.rows > 0 && note.width > 0 && note.tokens); });
  if (notes.empty()) return std::nullopt;
  double rows = 0, cells = 0, real = 0, squares = 0;
  bool rows_are_samples = true;
  std::vector<double> batch_means;
  for (const PaddingNote& note : notes) {
    const auto its_rows = static_cast<double>(*note.rows), its_tokens = static_cast<double>(*note.tokens);
    rows += its_rows;
    cells += its_rows * static_cast<double>(*note.width);
    real += its_tokens;
    squares += note.squares ? static_cast<double>(*note.squares) : its_tokens * its_tokens / its_rows;
    batch_means.push_back(its_tokens / its_rows);
    rows_are_samples = rows_are_samples && !note.time_first.is_true();
  }
  Tokens tokens{.batches = std::ssize(notes), .padding_share = std::max(1 - real / cells, 0.0)};
  if (!rows_are_samples || real <= 0) return tokens;
  const double each = real / rows;
  tokens.per_sample = each * width_over_counted(rank, notes);
  if (summary.samples_per_s) tokens.per_s = *tokens.per_sample * *summary.samples_per_s;
  // Texts that are grouped by length differ more between batches than their number suggests.
  const double by_rows = std::sqrt(std::max(squares / rows - each * each, 0.0) / rows);
  const double by_batches = standard_deviation(batch_means).value_or(0) / std::sqrt(static_cast<double>(notes.size()));
  tokens.relative_error = std::max(by_rows, by_batches) / each;
  return tokens;
}

Json tokens_json(const std::optional<Tokens>& tokens) {
  if (!tokens) return {};
  return {{"per_s", tokens->per_s},
          {"padding_share", tokens->padding_share},
          {"per_sample", tokens->per_sample},
          {"relative_error", tokens->per_sample ? Json(tokens->relative_error) : Json()},
          {"batches_seen", tokens->batches}};
}

}  // namespace torchpulse
