#include "present/terminal/tune_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

namespace torchpulse {
namespace tune {
namespace {

constexpr int kVerdictColumns = 13;

std::string duration_text(std::optional<double> seconds) {
  return format_duration(seconds ? std::optional(*seconds * kSecond) : std::nullopt);
}

std::string verdict_text(Verdict verdict, const Terminal& terminal, int columns = 0) {
  const bool is_harmless = verdict == Verdict::slower || verdict == Verdict::not_confirmed;
  const Ink ink = verdict == Verdict::accepted ? Ink::green : is_harmless ? Ink::dim : Ink::red;
  return terminal.paint(ink, fmt::format("{:<{}}", kVerdictNames[static_cast<size_t>(verdict)], columns));
}

std::string change_text(const Trial& trial) {
  return trial.settings.empty() ? "the script as it is"
                                : "+ " + settings_text(merged(trial.candidate.change, trial.candidate.along));
}

// `first` starts the first line, and takes `indent` columns.
std::string hanging(const std::string& first, int indent, const std::string& text, const Terminal& terminal) {
  std::string lines;
  for (const std::string& line : wrap(printable(text), std::max(terminal.columns - indent, 20))) {
    lines += (lines.empty() ? first : std::string(static_cast<size_t>(indent), ' ')) + line + '\n';
  }
  return lines;
}

std::string paragraph(const std::string& text, const Terminal& terminal) { return hanging("", 0, text, terminal); }

std::string with_detail(const std::string& text, const std::string& detail) {
  return detail.empty() ? text : text + ": " + detail;
}

std::string trials_table(const Result& result, const Terminal& terminal) {
  const auto figures = [](const auto&... cells) { return fmt::format("{:>9} {:>10} {:>8}  ", cells...); };
  std::string text = terminal.paint(Ink::bold, fmt::format("{}{:<{}}  Trial", figures("Step", "Samples/s", "Speed-up"),
                                                           "Verdict", kVerdictColumns)) +
                     '\n';
  for (const Trial& trial : result.trials) {
    const std::string speedup = trial.step_s ? fmt::format("{:.2f}x", result.baseline_step_s / *trial.step_s) : "n/a";
    const std::string start =
        figures(duration_text(trial.step_s), format_number(samples_per_s(result.baseline, trial.step_s)), speedup);
    const std::string verdict = trial.settings.empty() ? fit("baseline", kVerdictColumns)
                                                       : verdict_text(trial.verdict, terminal, kVerdictColumns);
    text += hanging(start + verdict + "  ", display_width(start) + kVerdictColumns + 2,
                    with_detail(change_text(trial), trial.detail), terminal);
  }
  return text;
}

std::string batch_table(const Result& result, const Terminal& terminal) {
  const BatchSweep& sweep = *result.batch;
  const auto figures = [](const auto&... cells) { return fmt::format("{:>9} {:>10} {:>11} {:>9}  ", cells...); };
  std::string text = terminal.paint(Ink::bold, figures("Batch", "Samples/s", "Peak memory", "Loss") + "Verdict") + '\n';
  for (const BatchSize& size : sweep.sizes) {
    const std::string start = figures(format_count(size.size), format_number(size.samples_per_s),
                                      format_bytes(size.peak_memory_bytes), format_number(size.loss));
    const std::string verdict(kVerdictNames[static_cast<size_t>(size.verdict)]);
    text += hanging(start, display_width(start),
                    size.size == sweep.recommended ? "recommended"
                    : size.size == sweep.original  ? "the script's own"
                                                   : with_detail(verdict, size.detail),
                    terminal);
  }
  std::string remark = fmt::format("Each loss is after {} samples.", format_count(sweep.samples_compared));
  if (sweep.recommended != sweep.original) {
    remark +=
        fmt::format(" Batch size {} gives {:.2f}x, and changes the optimisation; the other settings give {:.2f}x.",
                    sweep.recommended, sweep.gain.factor, result.gain.factor);
  }
  return text + paragraph(remark, terminal);
}

std::vector<std::string> evidence(const Result& result) {
  std::vector<std::string> sentences;
  if (result.stopped == Stop::interrupted)
    sentences.emplace_back("The search was interrupted; this is the best so far.");
  if (result.recipe.settings.empty()) return sentences;
  sentences.emplace_back(result.confirmed ? "Confirmed in fresh processes." : "Not confirmed in a fresh process.");
  if (result.guard.steps > 0) {
    const double percent = 100 * result.guard.deviation, allowed = 100 * kLossTolerance;
    const std::string finding =
        percent <= allowed
            ? fmt::format("stayed within {:.1f}% of the script's own (allowed: {:.0f}%, plus what chance explains)",
                          percent, allowed)
            : fmt::format(
                  "differed from the script's own by up to {:.1f}%; chance explains what is over the {:.0f}% "
                  "allowed",
                  percent, allowed);
    sentences.push_back(fmt::format("It still learns{}: over {} steps from the same seed, the mean loss {}.",
                                    result.recipe.settings.contains("batch_size") ? " at its own batch size" : "",
                                    format_count(result.guard.steps), finding));
  }
  if (!result.agreement.empty()) {
    const auto largest = [&](double Agreement::*figure) {
      double most = 0;
      for (const Agreement& model : result.agreement) most = std::max(most, model.*figure);
      return 100 * most;
    };
    if (result.baseline.facts.infers) {
      sentences.push_back(
          fmt::format("On the same input, outputs differ by {:.2f}% of their spread (allowed: {:.0f}%).{}",
                      largest(&Agreement::outputs), 100 * kOutputTolerance,
                      result.baseline.facts.generates && largest(&Agreement::outputs) > 0
                          ? " That can change a token, and the text after it."
                          : ""));
    } else {
      sentences.push_back(fmt::format("On the same batch, outputs differ by {:.1f}% and gradients by {:.1f}%{}.",
                                      largest(&Agreement::outputs), largest(&Agreement::gradients),
                                      largest(&Agreement::output_chance) > 1
                                          ? fmt::format("; other random numbers alone move the outputs by {:.0f}%",
                                                        largest(&Agreement::output_chance))
                                          : ""));
    }
  }
  if (const auto steps = result.pays_after_steps()) {
    sentences.push_back(
        fmt::format("The first start takes {} longer, which pays after {} steps{}.",
                    duration_text(result.extra_startup_s), format_count(*steps),
                    result.script_steps && result.script_steps < steps
                        ? fmt::format("; as run here, the script ends after {}", format_count(*result.script_steps))
                        : ""));
  }
  return sentences;
}

std::string how_to_use(const std::string& use, const std::vector<std::string>& code, const Terminal& terminal) {
  std::string text =
      "\nUse it with no edit:\n  " + terminal.paint(Ink::cyan, printable(use)) + "\n\nOr without torchpulse:\n";
  for (const std::string& line : code) text += "  " + printable(line) + '\n';
  return text;
}

}  // namespace
}  // namespace tune

std::string tune_verdict_line(const tune::FitTrial& trial, const Terminal& terminal) {
  const bool fits = trial.verdict == tune::Verdict::accepted;
  return fmt::format("{}: {}{}", tune::trial_name(trial.settings),
                     fits ? terminal.paint(Ink::green, "fits") : tune::verdict_text(trial.verdict, terminal),
                     trial.memory_bytes ? ", " + format_bytes(trial.memory_bytes) : "");
}

std::string fit_text(const tune::FitResult& result, const std::string& use, const Terminal& terminal) {
  const auto figures = [](const auto&... cells) { return fmt::format("{:>9} {:>10}  ", cells...); };
  std::string text = terminal.paint(
      Ink::bold, fmt::format("{}{:<{}}  Trial", figures("Step", "Memory"), "Verdict", tune::kVerdictColumns));
  text += '\n';
  for (const tune::FitTrial& trial : result.trials) {
    const std::string start = figures(tune::duration_text(trial.step_s), format_bytes(trial.memory_bytes));
    text += tune::hanging(start + tune::verdict_text(trial.verdict, terminal, tune::kVerdictColumns) + "  ",
                          display_width(start) + tune::kVerdictColumns + 2,
                          tune::with_detail(tune::trial_name(trial.settings), trial.detail), terminal);
  }
  const std::vector<std::string> sentences = result.sentences();
  text += '\n' + terminal.paint(Ink::bold, tune::paragraph(sentences.front(), terminal));
  for (size_t i = 1; i < sentences.size(); ++i) text += tune::paragraph(sentences[i], terminal);
  return result.recipe.settings.empty() ? text : text + tune::how_to_use(use, result.code(), terminal);
}

std::string tune_verdict_line(const tune::Trial& trial, const Terminal& terminal) {
  const std::string step = trial.step_s ? ", " + tune::duration_text(trial.step_s) + " a step" : "";
  return fmt::format("{}: {}{}", tune::change_text(trial),
                     trial.settings.empty() ? "measured" : tune::verdict_text(trial.verdict, terminal), step);
}

std::string tune_verdict_line(const tune::BatchSize& size, const Terminal& terminal) {
  return fmt::format("batch size {}: {}", size.size,
                     size.samples_per_s ? format_number(size.samples_per_s) + " samples/s"
                                        : tune::verdict_text(size.verdict, terminal));
}

std::string tune_text(const tune::Result& result, const std::string& use, const Terminal& terminal) {
  std::string text = tune::trials_table(result, terminal);
  if (result.batch) text += '\n' + tune::batch_table(result, terminal);
  text += '\n' + terminal.paint(Ink::bold, tune::paragraph(result.summary(), terminal));
  for (const std::string& sentence : tune::evidence(result)) text += tune::paragraph(sentence, terminal);
  for (const std::string& note : result.notes) text += tune::paragraph(note, terminal);
  return result.recipe.settings.empty() ? text : text + tune::how_to_use(use, result.code(), terminal);
}

}  // namespace torchpulse
