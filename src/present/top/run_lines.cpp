#include "present/top/run_lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/outlook.h"
#include "base/text.h"
#include "base/units.h"
#include "present/top/graph.h"

namespace torchpulse::top {
namespace {

constexpr size_t kNamedPhases = 5;
// There are more phases than colours, so those that share one differ in their shade.
constexpr std::array<Ink, kPhaseCount> kPhaseInks = {Ink::yellow, Ink::magenta, Ink::green, Ink::blue, Ink::cyan,
                                                     Ink::red,    Ink::magenta, Ink::green, Ink::red,  Ink::dim};
constexpr std::array<const char*, kPhaseCount> kPhaseShades = {"█", "█", "█", "█", "█", "█", "▒", "▒", "▒", "▒"};
// Without colour, the shade alone tells them apart: the larger the phase, the darker.
constexpr std::array<const char*, kNamedPhases> kShadesBySize = {"█", "▓", "▒", "░", ":"};

Line quantity(const std::string& before, const std::string& value, const std::string& after = "") {
  return Line("  " + before).add(value, Ink::bold).add(after);
}

std::string format_rate(double rate) {
  return rate >= 99.95 ? format_count(std::llround(rate)) : fmt::format("{:.3g}", rate);
}

Lines request_parts(const RequestPace& pace) {
  Lines parts = {quantity("request ", format_count(pace.count))};
  if (pace.median_ms) parts.push_back(quantity("median ", format_duration(*pace.median_ms * 1e6)));
  if (pace.tokens_per_s) parts.push_back(quantity("", format_rate(*pace.tokens_per_s), " tokens/s"));
  if (pace.p95_ms) parts.push_back(quantity("p95 ", format_duration(*pace.p95_ms * 1e6)));
  if (pace.first_token_ms) parts.push_back(quantity("first token ", format_duration(*pace.first_token_ms * 1e6)));
  return parts;
}

Lines progress(const RunNow& run) {
  if (run.ranks.empty()) return {Line("  has not imported torch yet", Ink::dim)};
  const RankNow& main = run.ranks.front();
  if (main.steps == 0) return {Line("  no step yet", Ink::dim)};
  Lines parts = main.requests ? request_parts(*main.requests) : Lines{quantity("step ", format_count(main.steps))};
  if (main.outlook && !main.requests) parts.emplace_back(" " + total_words(*main.outlook));
  if (main.outlook && main.outlook->time_left_ns) parts.push_back(quantity("", time_left_words(*main.outlook)));
  if (main.paused) {
    parts.emplace_back("  no step for " + format_duration(main.since_step_ns), Ink::yellow);
  } else if (main.steps_per_s && !main.requests) {
    parts.push_back(*main.steps_per_s >= 1 ? quantity("", format_rate(*main.steps_per_s), " steps/s")
                                           : quantity("", format_rate(1 / *main.steps_per_s), " s/step"));
  }
  if (main.loss) {
    parts.push_back(Line("  loss ").add(format_number(main.loss), std::isfinite(*main.loss) ? Ink::bold : Ink::red));
    if (run.loss_trend.size() > 2) parts.emplace_back(" " + sparkline(run.loss_trend), Ink::dim);
  }
  if (main.tokens_per_s && !main.paused) parts.push_back(quantity("", format_rate(*main.tokens_per_s), " tokens/s"));
  if (main.samples_per_s && !main.paused && !(main.requests && main.requests->tokens_per_s))
    parts.push_back(quantity("", format_rate(*main.samples_per_s), " samples/s"));
  if (main.gpu_busy) parts.push_back(quantity("GPU ", format_share(main.gpu_busy)));
  if (main.allocated_bytes) parts.push_back(quantity("", format_bytes(main.allocated_bytes), " allocated"));
  if (!main.allocated_bytes && main.process_bytes) parts.push_back(quantity("", format_bytes(main.process_bytes)));
  return parts;
}

Line figures_line(const RunNow& run, int columns) {
  Line line(clip(printable(run.name), std::max(columns / 4, 12)), Ink::bold);
  if (!run.device.empty()) line.add(" on " + run.device);
  if (run.ranks.size() > 1) line.add(fmt::format(" ×{}", run.ranks.size()));
  if (run.status != Status::running) {
    line.add("  ").add(kStatusNames[static_cast<size_t>(run.status)],
                       run.status == Status::finished ? Ink::green : Ink::red);
  }
  if (!run.problem.empty()) return line.add("  " + run.problem, Ink::yellow);
  for (const Line& part : progress(run)) line.add_if_fits(part, columns);
  line.add_if_fits(Line("  " + format_duration(run.duration_ns), Ink::dim), columns);
  return line;
}

Line phase_line(const ByPhase<double>& shares, const Terminal& terminal) {
  std::array<size_t, kPhaseCount> by_size{};
  std::iota(by_size.begin(), by_size.end(), 0);
  std::stable_sort(by_size.begin(), by_size.end(), [&](size_t a, size_t b) { return shares[a] > shares[b]; });
  const int columns = std::clamp(terminal.columns / 4, 8, 40);
  Line line("  ");
  Lines legend;
  double filled = 0;
  for (size_t place = 0; place < kPhaseCount; ++place) {
    const size_t phase = by_size[place];
    const char* shade = terminal.colour ? kPhaseShades[phase] : place < kNamedPhases ? kShadesBySize[place] : ".";
    const long from = std::lround(filled * columns);
    filled += shares[phase];
    line.add(repeated(shade, static_cast<int>(std::lround(filled * columns) - from)), kPhaseInks[phase]);
    if (place >= kNamedPhases || shares[phase] < 0.005) continue;
    legend.emplace_back("  ").add(shade, kPhaseInks[phase]);
    legend.back().add(fmt::format(" {} {}", kPhaseNames[phase], format_share(shares[phase])));
  }
  for (const Line& entry : legend) {
    if (!line.add_if_fits(entry, terminal.columns)) break;
  }
  return line;
}

Line finding_title(const Finding& finding) {
  constexpr std::array kMarks = {"i", "!", "!!"};
  constexpr std::array kInks = {Ink::blue, Ink::yellow, Ink::red};
  const auto severity = static_cast<size_t>(finding.severity);
  Line line(fmt::format("  {} {}", kMarks[severity], finding.id), kInks[severity]);
  if (finding.rank) line.add(fmt::format("  rank {}", *finding.rank));
  if (const auto& at = finding.location) {
    line.add(fmt::format("  {}:{}", fs::path(at->file).filename().string(), at->line), Ink::bold);
  }
  if (finding.expected_speedup) line.add(fmt::format("  up to {:.1f}× faster", *finding.expected_speedup));
  return line;
}

}  // namespace

Lines run_lines(const RunNow& run, const Terminal& terminal, bool in_full) {
  Lines lines = {figures_line(run, terminal.columns)};
  if (!run.ranks.empty() && run.ranks.front().phases) lines.push_back(phase_line(*run.ranks.front().phases, terminal));
  for (const Finding& finding : run.findings) {
    lines.push_back(finding_title(finding));
    if (!in_full) {
      lines.back().add("  " + finding.evidence, Ink::dim);
      continue;
    }
    const int columns = std::max(terminal.columns - 4, 20);
    for (const auto& text : wrap(printable(finding.evidence), columns)) lines.emplace_back("    " + text, Ink::dim);
    for (const auto& text : wrap(printable(finding.advice), columns)) lines.emplace_back("    " + text);
  }
  return lines;
}

}  // namespace torchpulse::top
