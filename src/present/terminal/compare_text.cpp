#include "present/terminal/compare_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "base/text.h"
#include "base/units.h"

namespace torchpulse {
namespace {

constexpr int kChangeLabelColumns = 22;
// A narrower terminal has no room for the intervals.
constexpr int kColumnsWithIntervals = 80;

std::string format_in_unit(std::optional<double> value, Change::Unit unit) {
  using Unit = Change::Unit;
  if (!value || unit == Unit::plain) return format_number(value);
  if (unit == Unit::ms) return *value == 0 ? "0" : format_duration(*value * 1e6);
  if (unit == Unit::bytes) return format_bytes(value);
  if (unit == Unit::share) return format_share(value);
  if (unit == Unit::joules && *value < 1) return format_number(*value * 1000) + " mJ";
  return format_number(value) + (unit == Unit::watts ? " W" : " J");
}

// "same" would read oddly beside a large change that is within the noise.
std::string_view verdict_word(const Change& change) {
  constexpr double kSmallChange = 0.1;
  if (change.verdict == Change::Verdict::unknown) return "";
  const bool noisy = change.interval && change.interval->low <= 1 && change.interval->high >= 1;
  if (noisy && std::abs(*change.ratio - 1) > kSmallChange) return "unclear";
  return kChangeVerdictNames[static_cast<size_t>(change.verdict)];
}

Ink change_ink(Change::Verdict verdict) {
  using Verdict = Change::Verdict;
  if (verdict == Verdict::better) return Ink::green;
  if (verdict == Verdict::worse) return Ink::red;
  return verdict == Verdict::changed ? Ink::cyan : Ink::dim;
}

std::string change_row(const std::string& label, const ChangeWords& words, const Terminal& terminal) {
  std::string row =
      fmt::format("{} {:>10} {:>10} {:>8}", fit(label, kChangeLabelColumns + 1), words.a, words.b, words.ratio);
  if (terminal.columns >= kColumnsWithIntervals) row += fmt::format(" {:>17}", words.interval);
  if (words.verdict.empty()) row.erase(row.find_last_not_of(' ') + 1);
  return row;
}

std::string change_table(const ChangeGroup& group, const Terminal& terminal) {
  std::string text =
      "\n" + terminal.paint(Ink::bold, change_row(group.heading, {"A", "B", "change", "95% interval"}, terminal)) +
      "\n";
  for (const Change& change : group.changes) {
    const ChangeWords words = change_words(change);
    text += change_row("  " + change.label, words, terminal);
    if (!words.verdict.empty()) text += " " + terminal.paint(change_ink(change.verdict), words.verdict);
    text += "\n";
  }
  return text;
}

std::string difference_list(const char* heading, const std::vector<Difference>& differences, const Terminal& terminal) {
  std::string text = "\n" + terminal.paint(Ink::bold, heading) + (differences.empty() ? ": the same\n" : "\n");
  const auto side = [](const std::string& value) { return value.empty() ? "(not set)" : printable(value); };
  for (const Difference& difference : differences) {
    const std::string name = printable(difference.name), a = side(difference.a), b = side(difference.b);
    const std::string line = fmt::format("  {}: {} → {}\n", name, a, b);
    text += display_width(line) <= terminal.columns ? line : fmt::format("  {}\n    A {}\n    B {}\n", name, a, b);
  }
  return text;
}

std::string painted_sentence(std::string_view sentence, Ink ink, const Terminal& terminal) {
  std::string text;
  for (const std::string& line : wrap(printable(sentence), terminal.columns)) text += terminal.paint(ink, line) + "\n";
  return text;
}

std::string side_line(const char* letter, const Comparison::Side& side, const Terminal& terminal) {
  return fmt::format(
      "{} {} {}\n", terminal.paint(Ink::bold, letter), printable(side.folder),
      terminal.paint(Ink::dim, fmt::format("({}, {} steps)", printable(side.name), format_count(side.steps))));
}

}  // namespace

ChangeWords change_words(const Change& change) {
  return {format_in_unit(change.a, change.unit), format_in_unit(change.b, change.unit),
          change.ratio ? format_ratio(*change.ratio) : "", change.interval ? format_interval(*change.interval) : "",
          std::string(verdict_word(change))};
}

std::vector<ChangeGroup> change_groups(const Comparison& comparison) {
  std::vector<ChangeGroup> groups = {
      {"Speed and loss", {comparison.time, comparison.median_time, comparison.throughput, comparison.loss}},
      {fmt::format("Phases, per {}", comparison.work_unit()), comparison.phases},
      {"Memory and energy", comparison.resources}};
  for (ChangeGroup& group : groups) std::erase_if(group.changes, [](const Change& one) { return !one.a && !one.b; });
  std::erase_if(groups, [](const ChangeGroup& group) { return group.changes.empty(); });
  return groups;
}

std::string compare_text(const Comparison& comparison, const Terminal& terminal) {
  const Ink ink = change_ink(comparison.time.verdict);
  std::string text = side_line("A", comparison.a, terminal) + side_line("B", comparison.b, terminal) + "\n" +
                     painted_sentence(comparison.verdict, ink == Ink::dim ? Ink::bold : ink, terminal);
  for (const std::string& caveat : comparison.caveats) text += painted_sentence(caveat, Ink::yellow, terminal);
  for (const ChangeGroup& group : change_groups(comparison)) text += change_table(group, terminal);
  text += difference_list("Settings", comparison.settings, terminal);
  text += difference_list("Environment", comparison.environment, terminal);
  const auto findings = [&](const char* heading, const std::vector<std::string>& ids) {
    return ids.empty() ? "" : fmt::format("\n{}: {}\n", terminal.paint(Ink::bold, heading), fmt::join(ids, ", "));
  };
  text +=
      findings("Findings gone in B", comparison.findings_gone) + findings("Findings new in B", comparison.findings_new);
  if (const auto& gate = comparison.gate) {
    text += "\n" + painted_sentence((gate->failed ? "Failed. " : "Passed. ") + gate->reason,
                                    gate->failed ? Ink::red : Ink::green, terminal);
  }
  return text;
}

}  // namespace torchpulse
