#include "present/html/run_page.h"

#include <algorithm>

#include "analysis/breakdown.h"
#include "analysis/compare_setup.h"
#include "analysis/recipe_status.h"
#include "analysis/silence.h"
#include "analysis/smoothed_loss.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "present/html/account_section.h"
#include "present/html/cost_sections.h"
#include "present/html/html.h"
#include "present/html/page.h"
#include "present/html/parts.h"
#include "present/html/progress_card.h"
#include "present/html/run_timeline.h"
#include "present/html/script_section.h"
#include "present/html/segments_section.h"
#include "present/scalars.h"

namespace torchpulse::html {
namespace {

constexpr std::array<std::string_view, kPhaseCount> kPhaseMeanings = {
    "waiting for the next batch", "copying to the device", "the model's forward pass", "gradients",
    "updating the weights",       "waiting for the GPU",   "saving to disk",           "validation",
    "talking to other ranks",     "the rest of the loop"};

std::string labelled(std::string_view label, const std::string& value) {
  return value.empty() ? "" : fmt::format("{} {}", label, value);
}

Tone verdict_tone(const Run& run, const Report& report) {
  Severity worst = Severity::info;
  for (const Finding& finding : with_silenced(report)) worst = std::max(worst, finding.severity);
  if (worst == Severity::critical || run.info.status == Status::failed) return kCritical;
  if (worst == Severity::warning || run.info.status == Status::killed) return kWarning;
  return report.healthy ? kGood : kPlain;
}

Html run_hero(const Run& run, const Report& report) {
  const Rank& rank = run.main();
  return hero(
      markup("<span>{}</span>{}", run.info.name, status_badge(run.info)),
      {device_name(run), labelled("PyTorch", rank.torch_version),
       run.ranks.size() > 1 ? fmt::format("{} ranks", run.ranks.size()) : "",
       format_count(report.summary.step_count) + (report.summary.step_count == 1 ? " step" : " steps"),
       report.segments.empty() ? "" : labelled("a step is", step_words(report.segments[report.main_segment].segment)),
       format_duration(run.info.duration_ns), format_local_time(run.info.start_unix_ns, "%Y-%m-%d %H:%M")},
      report.verdict, verdict_tone(run, report));
}

Html run_tiles(const Run& run, const Summary& summary) {
  const auto detail = [](const auto& known, const std::string& words) { return known ? words : ""; };
  const std::string batch = "batch of " + format_count(summary.batch_size.value_or(0));
  Html all =
      tile("Median step", format_ms(summary.median_ms), detail(summary.p95_ms, "p95 " + format_ms(summary.p95_ms)));
  all += tile(run.ranks.size() > 1 ? "Samples a second, per rank" : "Samples a second",
              format_number(summary.samples_per_s), detail(summary.batch_size, batch));
  all += tile("GPU busy", format_share(summary.gpu_busy),
              run.main().device.type == "cpu" ? "ran on the CPU" : labelled("by", summary.gpu_source));
  if (summary.peak_allocated_bytes) {
    all += tile("Peak GPU memory", format_bytes(summary.peak_allocated_bytes),
                detail(summary.peak_reserved_bytes, format_bytes(summary.peak_reserved_bytes) + " reserved"));
  } else {
    all += tile("Peak memory", format_bytes(summary.peak_process_bytes), "of the process");
  }
  if (summary.power_w) {
    const double joules = summary.energy_j.value_or(0);
    const std::string energy = joules < 3600 ? format_quantity(joules, "J") : format_quantity(joules / 3600, "Wh");
    all += tile("GPU power", format_quantity(summary.power_w, "W"), detail(summary.energy_j, energy + " in all"));
  }
  const std::optional<double> smoothed = last_smoothed_loss(run.main());
  all += tile("Loss", format_number(summary.last_loss),
              detail(summary.first_loss, "from " + format_number(summary.first_loss)) +
                  detail(smoothed, ", smoothed " + format_number(smoothed)));
  return tiles(all);
}

// The latest value of each.
Html scalar_list(const Rank& rank) {
  constexpr size_t kMostScalars = 12;
  Html all;
  const std::vector<ShownScalar> scalars = shown_scalars(rank);
  for (const ShownScalar& scalar : std::span(scalars).first(std::min(scalars.size(), kMostScalars))) {
    all += markup(R"(<li><span>{}</span><b>{}</b></li>)", scalar.label + (scalar.age.empty() ? "" : " " + scalar.age),
                  format_number(scalar.points.back().value));
  }
  return all.empty() ? all : markup(R"(<ul class="card scalars">{}</ul>)", all);
}

Html finding_card(const Finding& finding) {
  const Tone tone = kSeverityNames[static_cast<size_t>(finding.severity)];
  Html head = markup("{}<h3>{}</h3>", badge(tone, tone), finding.id);
  if (finding.rank) head += badge(fmt::format("rank {}", *finding.rank), kPlain);
  if (finding.segment) head += badge(fmt::format("segment {}", *finding.segment), kPlain);
  if (finding.expected_speedup) {
    head +=
        markup(R"(<span class="gain">about <b>{}</b> faster if fixed</span>)", format_factor(finding.expected_speedup));
  }
  Html source;
  if (const auto& location = finding.location) {
    source = markup(R"(<figure class="listing"><figcaption>{}</figcaption>{}</figure>)", file_and_line(*location),
                    source_lines(location->context, location->context_line, location->line));
  }
  const auto paragraphs = [](const std::string& lines) {
    Html result;
    for (const std::string& line : split(lines, '\n')) result += markup("<p>{}</p>", line);
    return result;
  };
  const Html remedy = finding.advice.empty()
                          ? Html{}
                          : markup(R"(<div class="remedy"><h4>Remedy</h4>{}</div>)", paragraphs(finding.advice));
  return markup(
      R"(<article class="card finding"><header>{}</header><div class="pair"><div>{}{}</div>{}</div></article>)", head,
      paragraphs(finding.evidence), remedy, source);
}

Html findings_section(const Report& report) {
  Html cards;
  for (const Finding& finding : report.findings) cards += finding_card(finding);
  if (!report.silenced.empty()) cards += card(text(silenced_sentence(report)));
  return section("Findings", cards, report.findings.size() > 1 ? "The most important first" : "");
}

Html named_phase_table(const Rank& rank, const Summary& summary) {
  Table table({{"Your own phases"}, {"Per step", "number"}, {"Share", "number"}, {"", "meter"}});
  for (const auto& [name, share] : named_phase_shares(rank, summary)) {
    table.add({text(name), text(format_ms(share * summary.mean_ms.value_or(0))), text(format_share(share)),
               meter(share, "accent")});
  }
  return table.html();
}

Html phases_section(const Rank& rank, const Summary& summary) {
  if (!summary.mean_ms) return {};
  Html key;
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    const double share = summary.phases[phase];
    if (!(share > 0)) continue;
    key += markup(R"html(<li style="--colour:var(--{0})"><span>{0}</span><b>{1}</b><small>{2} · {3}</small></li>)html",
                  kPhaseNames[phase], format_share(share), format_ms(share * *summary.mean_ms), kPhaseMeanings[phase]);
  }
  return section("Where a step's time goes",
                 card(markup(R"({}<ul class="key">{}</ul>)", phase_bar(summary.phases), key)) +
                     card(named_phase_table(rank, summary)),
                 fmt::format("The training thread's wall time, {} a step on average", format_ms(summary.mean_ms)));
}

Html charts_section(const Run& run, const Report& report) {
  const Rank& rank = run.main();
  std::vector<std::string> limits;
  if (run.ranks.size() > 1) {
    limits.push_back(fmt::format("Step time shows the first {} ranks; the other charts show rank {}.",
                                 std::min(run.ranks.size(), kMaxChartedRanks), rank.rank));
  }
  if (std::max(rank.scalars.size(), rank.named_phases.size()) > kMaxChartedNames) {
    limits.push_back(fmt::format("Of your own values and phases, the first {} are shown; the CSV export has them all.",
                                 kMaxChartedNames));
  }
  const Html charts = timeline_html(run_timeline(run, report));
  return charts.empty() ? charts : section("Timeline", charts + notices(limits), kZoomHint);
}

Html ranks_section(const Run& run, const Report& report) {
  if (run.ranks.size() < 2) return {};
  Table table({{"Rank"},
               {"Host"},
               {"Steps", "number"},
               {"Median step", "number"},
               {"GPU busy", "number"},
               {"Phases", "meter"}});
  for (size_t i = 0; i < std::min(run.ranks.size(), report.ranks.size()); ++i) {
    const Summary& summary = report.ranks[i];
    table.add({markup("{}", run.ranks[i].rank), text(run.ranks[i].host), text(format_count(summary.step_count)),
               text(format_ms(summary.median_ms)), text(format_share(summary.gpu_busy)), phase_bar(summary.phases)});
  }
  return section("Ranks", card(table.html()));
}

Html setup_section(const Run& run) {
  const RunInfo& info = run.info;
  const Rank& rank = run.main();
  NamedTexts facts = {{"Command", compare::short_command(info)},
                      {"Device", run.ranks.empty() ? "" : fmt::format("{} ({})", device_name(run), rank.device.type)},
                      {"CPU", info.cpu_name + (info.cpu_cores ? fmt::format(", {} cores", *info.cpu_cores) : "")},
                      {"Host memory", info.host_memory_bytes ? format_bytes(info.host_memory_bytes) : ""},
                      {"System", labelled(info.system, info.system_version)},
                      {"Python", rank.python_version},
                      {"PyTorch", rank.torch_version},
                      {"Dropped events", rank.dropped_events ? format_count(rank.dropped_events) : ""}};
  std::vector<std::string> remarks = info.missing;
  for (const SettingStatus& status : recipe_status(info, rank)) {
    facts.emplace_back(status.name, status.value_text());
    if (status.fell_short()) remarks.push_back(status.sentence());
  }
  facts.insert(facts.end(), info.environment.begin(), info.environment.end());
  return section("Set-up", card(fact_list(facts)) + notices(remarks));
}

}  // namespace

Html status_badge(const RunInfo& info) {
  if (info.status == Status::running) return badge("still running", kInfo);
  if (info.status == Status::finished) return badge("finished", kPlain);
  if (info.signal) return badge("killed by " + signal_name(*info.signal), kCritical);
  if (info.status == Status::killed) return badge("killed", kCritical);
  return badge(info.exit_code ? fmt::format("failed with status {}", *info.exit_code) : "failed", kCritical);
}

Html run_body(const Run& whole, const Report& report) {
  const Run& run = report.shown(whole);
  const Rank& rank = run.main();
  const Html gpu = gpu_sections(rank, report.gpu), host = phases_section(rank, report.summary);
  return run_hero(run, report) + progress_card(whole) + run_tiles(run, report.summary) + scalar_list(rank) +
         findings_section(report) + account_section(report) + segments_section(report) +
         (is_gpu_bound(report.summary) ? gpu + host : host + gpu) + memory_section(report.memory) +
         charts_section(run, report) + ranks_section(run, report) + cost_sections(rank, report) + script_section(rank) +
         setup_section(run);
}

}  // namespace torchpulse::html

namespace torchpulse {

std::string run_page(const Run& run, const Report& report) {
  return html::page(run.info.name, "Run report", html::run_body(run, report));
}

}  // namespace torchpulse
