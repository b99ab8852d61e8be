#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "present/export/step_table.h"
#include "present/html/html.h"
#include "present/html/page.h"
#include "present/html/parts.h"
#include "present/html/timeline.h"
#include "present/terminal/compare_text.h"

namespace torchpulse::html {
namespace {

Tone change_tone(const Change& change) {
  constexpr std::array kTones = {kPlain, kPlain, kGood, kCritical, kInfo};
  return kTones[static_cast<size_t>(change.verdict)];
}

// The ratio and its interval on a logarithmic scale, with "no change" in the middle and `reach` at each end.
Html range_plot(const Change& change, double reach) {
  if (!change.ratio) return {};
  const auto place = [&](double ratio) { return 50 + 47 * std::clamp(std::log(ratio) / reach, -1.0, 1.0); };
  const Change::Interval interval = change.interval.value_or(Change::Interval{*change.ratio, *change.ratio});
  return markup(R"(<div class="range {}"><i style="left:{:.1f}%;right:{:.1f}%"></i><b style="left:{:.1f}%"></b></div>)",
                change_tone(change), place(interval.low), 100 - place(interval.high), place(*change.ratio));
}

Html change_rows(const std::vector<Change>& changes, bool phases) {
  double reach = 0.1;
  for (const Change& change : changes) reach = std::max(reach, 1.25 * std::abs(std::log(change.ratio.value_or(1))));
  Table table({{""},
               {"A", "number"},
               {"B", "number"},
               {"Change", "number"},
               {"95% interval", "number optional"},
               {"", "meter"},
               {""}});
  for (const Change& change : changes) {
    const ChangeWords words = change_words(change);
    const Html swatch = markup(R"html(<span class="swatch" style="--colour:var(--{0})">{0}</span>)html", change.key);
    table.add({phases ? swatch : text(change.label), text(words.a), text(words.b), text(words.ratio),
               markup("<small>{}</small>", words.interval), range_plot(change, reach),
               words.verdict.empty() ? Html{} : badge(words.verdict, change_tone(change))});
  }
  return table.html();
}

// Both runs' phases to one scale.
Html phase_bars(const std::vector<Change>& phases) {
  ByPhase<double> a{}, b{};
  double total_a = 0, total_b = 0;
  for (const Change& change : phases) {
    const auto phase =
        static_cast<size_t>(std::find(kPhaseNames.begin(), kPhaseNames.end(), change.key) - kPhaseNames.begin());
    total_a += a.at(phase) = change.a.value_or(0);
    total_b += b.at(phase) = change.b.value_or(0);
  }
  for (double& share : a) share /= std::max(total_a, total_b);
  for (double& share : b) share /= std::max(total_a, total_b);
  return markup(R"(<dl class="sides"><dt>A</dt><dd>{}</dd><dt>B</dt><dd>{}</dd></dl>)", phase_bar(a), phase_bar(b));
}

Html change_sections(const Comparison& comparison) {
  Html sections;
  for (const ChangeGroup& group : change_groups(comparison)) {
    const bool phases = !comparison.phases.empty() && group.changes[0].key == comparison.phases[0].key;
    sections +=
        section(group.heading,
                card((phases ? phase_bars(group.changes) : Html{}) + change_rows(group.changes, phases), "changes"));
  }
  return sections;
}

Html compare_tiles(const Comparison& comparison) {
  Html all;
  const auto add = [&](const Change& change) {
    const ChangeWords words = change_words(change);
    if (change.ratio) all += tile(change.label, words.b, fmt::format("from {} ({})", words.a, words.ratio));
  };
  add(comparison.time);
  add(comparison.throughput);
  for (const Change& change : comparison.resources) {
    if (change.key != "peak_reserved_bytes" && change.key != "power_w") add(change);
  }
  return tiles(all);
}

Html overlay_charts(const Run& a, const Run& b) {
  Timeline timeline{.axis = "step", .charts = {{"Step time", "ms"}, {"Loss"}, {"Allocated memory", "bytes"}}};
  for (const Run* run : {&a, &b}) {
    const Rank& rank = run->main();
    const Series blank = run == &a ? Series("A", "data") : Series("B", "accent");
    Series time = blank, loss = blank, memory = blank;
    auto number = static_cast<double>(rank.first_step);
    for (const Step& step : rank.steps) {
      time.add(number, static_cast<double>(step.duration_ns()) / 1e6);
      if (step.has_loss) loss.add(number, step.loss);
      timeline.to = std::max(timeline.to, number++);
    }
    for (const MemorySample& sample : exports::memory_during_steps(rank)) {
      if (sample.allocated_bytes)
        memory.add(static_cast<double>(sample.step), static_cast<double>(*sample.allocated_bytes));
    }
    timeline.charts[0].series.push_back(std::move(time));
    timeline.charts[1].series.push_back(std::move(loss));
    timeline.charts[2].series.push_back(std::move(memory));
    timeline.steady_from = std::max(timeline.steady_from, static_cast<double>(summarize(rank).warmup_steps));
  }
  return timeline_html(std::move(timeline));
}

Html difference_section(const char* heading, const std::vector<Difference>& differences) {
  const auto side = [](const std::string& value) {
    return value.empty() ? markup("<small>not set</small>") : code(value);
  };
  Table table({{""}, {"A"}, {"B"}});
  for (const Difference& one : differences) table.add({text(one.name), side(one.a), side(one.b)});
  return section(heading, card(differences.empty() ? text("The same in both runs.") : table.html(), "free"));
}

Html compare_hero(const Comparison& comparison) {
  const auto side = [](char letter, const Comparison::Side& run) {
    return fmt::format("{}: {} ({} steps)", letter, run.folder, format_count(run.steps));
  };
  const std::string &a = comparison.a.name, &b = comparison.b.name;
  Html title = markup("<span>{}</span>", a == b ? a : a + " and " + b);
  std::vector<std::string> remarks = comparison.caveats;
  if (const auto& gate = comparison.gate) {
    title += gate->failed ? badge("gate failed", kCritical) : badge("gate passed", kGood);
    remarks.push_back(gate->reason);
  }
  return hero(title, {side('A', comparison.a), side('B', comparison.b)}, comparison.verdict,
              change_tone(comparison.time)) +
         compare_tiles(comparison) + notices(remarks);
}

}  // namespace
}  // namespace torchpulse::html

namespace torchpulse {

std::string compare_page(const Run& a, const Run& b, const Comparison& comparison) {
  using namespace html;
  const Html findings = fact_list({{"Gone in B", fmt::format("{}", fmt::join(comparison.findings_gone, ", "))},
                                   {"New in B", fmt::format("{}", fmt::join(comparison.findings_new, ", "))}});
  return page(comparison.b.name + " compared", "Comparison",
              compare_hero(comparison) + change_sections(comparison) + section("Findings", card(findings)) +
                  section("Step by step", overlay_charts(a, b), kZoomHint) +
                  difference_section("Settings", comparison.settings) +
                  difference_section("Environment", comparison.environment));
}

}  // namespace torchpulse
