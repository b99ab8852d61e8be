#include "present/terminal/report_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "analysis/breakdown.h"
#include "analysis/outlook.h"
#include "analysis/recipe_status.h"
#include "analysis/silence.h"
#include "analysis/smoothed_loss.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "present/scalars.h"
#include "present/terminal/device_text.h"
#include "present/terminal/ops_text.h"
#include "present/terminal/segments_text.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

class ReportPage : TextPage {
 public:
  ReportPage(const Run& run, const Report& report, const Terminal& terminal)
      : TextPage(terminal),
        run_(report.shown(run)),
        report_(report),
        summary_(report.summary),
        outlook_(outlook_of(run.main(), run.info.status)) {}

  std::string render() {
    title();
    if (summary_.step_count > 0) {
      segments();
      figures();
      time();
      ranks();
    } else if (summary_.peak_process_bytes) {
      text += '\n';
      memory();
    }
    add_memory_parts(*this, report_.memory);
    if (report_.ops) text += '\n' + ops_text(*report_.ops, terminal);
    account();
    findings();
    if (!report_.silenced.empty()) paragraph("  Note: ", silenced_sentence(report_));
    if (const std::string unknown = unknown_ids_sentence(run_.info, report_); !unknown.empty())
      paragraph("  Note: ", unknown);
    for (const SettingStatus& status : recipe_status(run_.info, run_.main())) {
      if (status.fell_short()) paragraph("  Note: ", status.sentence());
    }
    for (const std::string& sentence : run_.info.missing) paragraph("  Note: ", sentence);
    return std::move(text);
  }

 private:
  void title() {
    const RunInfo& info = run_.info;
    text += terminal.paint(Ink::bold, "torchpulse · " + clip(printable(info.name), 60)) +
            fmt::format(" · {} {} {}\n", status_words(info), info.status == Status::running ? "for" : "after",
                        format_duration(info.duration_ns));
  }

  std::string precision() const {
    const auto models = notes_of<ModelNote>(run_.main());
    const auto claim = [](const ModelNote& model) { return std::pair(model.training.is_true(), model.parameters); };
    const auto best = std::max_element(models.begin(), models.end(),
                                       [&](const ModelNote& a, const ModelNote& b) { return claim(a) < claim(b); });
    if (best == models.end()) return "";
    return printable(best->autocast ? *best->autocast + " autocast" : best->dtype.value_or(""));
  }

  void segments() {
    if (report_.segments.size() < 2) return;
    heading(fmt::format("{} segments", format_count(std::ssize(report_.segments))));
    text += segments_text(report_, terminal, width);
    text += '\n' + terminal.paint(Ink::bold, fmt::format("Segment {}", main_segment().segment.number)) +
            terminal.paint(Ink::dim, " (another: --segment N)");
  }

  const SegmentReport& main_segment() const { return report_.segments[report_.main_segment]; }

  void figures() {
    constexpr std::array kFoundBy = {
        "", "by a recurring read", "by model calls", "by backward calls", "by the optimizer", "by torchpulse.step()"};
    const Rank& rank = run_.main();
    const auto ms = [](std::optional<double> value) {
      return format_duration(value ? std::optional(*value * 1e6) : std::nullopt);
    };
    text += '\n';
    row("Device",
        {printable(device_name(run_).empty() ? rank.device.type : rank.device.type + " (" + device_name(run_) + ")"),
         "PyTorch " + printable(rank.torch_version), precision()});
    row("Steps",
        {format_count(main_segment().summary.step_count) + ", found " + kFoundBy[static_cast<size_t>(rank.source)],
         summary_.batch_size ? "batch " + format_count(*summary_.batch_size) : "",
         summary_.samples_per_s ? format_number(summary_.samples_per_s) + " samples/s" : ""});
    if (outlook_ && run_.info.status != Status::finished)
      row("Reached",
          {"step " + format_count(outlook_->steps) + " " + total_words(*outlook_), time_left_words(*outlook_)});
    row("A step", {"median " + ms(summary_.median_ms), "mean " + ms(summary_.mean_ms), "p95 " + ms(summary_.p95_ms),
                   clip(printable(step_words(main_segment().segment)), width - 10)});
    if (rank.device.type != "cpu") {
      row("GPU", {"busy " + format_share(summary_.gpu_busy) +
                      (summary_.gpu_source.empty() ? "" : ", from " + summary_.gpu_source),
                  report_.gpu.flops_per_s ? format_flops(*report_.gpu.flops_per_s) + "/s" : "",
                  report_.gpu.peak_share
                      ? fmt::format("{} of its {} peak", format_share(report_.gpu.peak_share), report_.gpu.peak_type)
                      : "",
                  summary_.power_w ? fmt::format("{:.1f} W", *summary_.power_w) : "power n/a",
                  summary_.energy_per_step_j ? format_number(summary_.energy_per_step_j) + " J a step" : ""});
    }
    memory();
    const std::optional<double> smoothed = last_smoothed_loss(rank);
    row("Loss",
        {summary_.last_loss ? format_number(summary_.first_loss) + " → " + format_number(summary_.last_loss) : "n/a",
         smoothed ? format_number(smoothed) + " smoothed" : ""});
    std::vector<std::string> updates, logged, settings;
    for (const ShownScalar& scalar : shown_scalars(rank)) {
      const std::string value =
          " " + format_number(scalar.points.back().value) + (scalar.age.empty() ? "" : " " + scalar.age);
      if (scalar.of_optimizer) {
        updates.push_back(lower_case(scalar.label) + value);
      } else if (logged.size() < 12) {
        logged.push_back(clip(printable(scalar.label), 30) + value);
      }
    }
    if (!updates.empty()) row("Update", updates);
    for (const SettingStatus& status : recipe_status(run_.info, rank)) {
      settings.push_back(printable(status.name + "=" + status.value_text()));
    }
    if (!logged.empty()) row("Logged", logged);
    if (!settings.empty()) row("Recipe", settings);
  }

  void memory() {
    std::vector<std::string> items;
    const auto add = [&items](std::optional<int64_t> bytes, const char* what) {
      if (bytes > 0) items.push_back((items.empty() ? "peak " : "") + format_bytes(bytes) + what);
    };
    add(summary_.peak_allocated_bytes, " allocated");
    add(summary_.peak_reserved_bytes, " reserved");
    add(summary_.peak_process_bytes, " process");
    add(summary_.peak_workers_bytes, " workers");
    row("Memory", items.empty() ? std::vector<std::string>{"n/a"} : items);
  }

  void time_row(const std::string& name, double share) {
    share_row(name, share, format_duration(share * summary_.mean_ms.value_or(0) * 1e6));
  }

  void phases() {
    if (!summary_.mean_ms) return;
    heading(run_.main().device.type == "cpu" ? "Where a step's time goes" : "Where a step's time goes, on the host");
    for (size_t phase = 0; phase < kPhaseCount; ++phase) {
      if (summary_.phases[phase] >= 0.001) time_row(std::string(kPhaseNames[phase]), summary_.phases[phase]);
    }
    const auto named = named_phase_shares(run_.main(), summary_);
    if (!named.empty()) heading("Your own phases");
    for (const auto& [name, share] : named) time_row(printable(name), share);
  }

  // While the GPU is the limit, the host's calls last as long as its queue makes them.
  void lines(bool of_host_alone) {
    constexpr size_t kShown = 5;
    constexpr int64_t kSamplesToTrust = 3;
    std::vector<ListedLine> shown;
    for (const CostlyLine& line : costly_lines(run_.main(), summary_)) {
      if (shown.size() == kShown || line.cost_share < 0.02) break;
      const Site& site = *line.site;
      if (site.call == "sampled" && site.calls < kSamplesToTrust) continue;
      if (of_host_alone && site.phase != Phase::data && site.phase != Phase::checkpoint) continue;
      shown.push_back({(site.call == "sampled" ? "~" : "") + format_share(line.cost_share), site.location,
                       std::string(kPhaseNames[static_cast<size_t>(site.phase)])});
    }
    line_list(report_.gpu.empty() ? "Costliest lines" : "Costliest lines on the host", shown);
  }

  void time() {
    const bool gpu_leads = is_gpu_bound(summary_) && !report_.gpu.empty();
    if (gpu_leads) add_gpu_time(*this, report_.gpu);
    phases();
    lines(gpu_leads);
    add_idle_lines(*this, report_.gpu);
  }

  void ranks() {
    constexpr size_t kShown = 16;
    if (run_.ranks.size() < 2) return;
    heading("Ranks");
    text += fmt::format("  {:>4}  {:<16}{:>9}{:>10}{:>6}{:>9}{:>15}\n", "rank", "host", "steps", "mean", "data",
                        "compute", "communication");
    for (size_t i = 0; i < std::min(run_.ranks.size(), kShown); ++i) {
      const Summary& summary = report_.ranks[i];
      const auto& shares = summary.phases;
      text += fmt::format("  {:>4}  {}{:>9}{:>10}{:>6}{:>9}{:>15}\n", run_.ranks[i].rank,
                          fit(printable(run_.ranks[i].host), 16), format_count(summary.step_count),
                          summary.mean_ms ? format_duration(*summary.mean_ms * 1e6) : "n/a",
                          format_share(shares[Phase::data]),
                          format_share(shares[Phase::forward] + shares[Phase::backward] + shares[Phase::optimizer]),
                          format_share(shares[Phase::communication]));
    }
    if (run_.ranks.size() > kShown) text += fmt::format("  and {} more, in --json\n", run_.ranks.size() - kShown);
  }

  void account() {
    constexpr std::array kInks = {Ink::green, Ink::yellow, Ink::dim};
    if (report_.account.entries.empty()) return;
    heading("The account of a step");
    for (const AccountEntry& entry : report_.account.entries) {
      if (entry.share < 0.005) continue;
      const auto kind = static_cast<size_t>(entry.kind);
      std::string words = entry.name;
      if (entry.location) words += " · " + place(*entry.location);
      if (entry.expected_speedup) words += fmt::format(" · {:.1f}x to gain", *entry.expected_speedup);
      paragraph("  " + terminal.paint(kInks[kind], fit(kAccountKindNames[kind], 12)) +
                    fmt::format("{:>4} {:>9}  ", format_share(entry.share),
                                format_duration(entry.share * summary_.mean_ms.value_or(0) * 1e6)),
                words, 30);
    }
    if (!report_.account.limits.empty()) paragraph("  ", report_.account.limits);
  }

  void findings() {
    const bool worried = !report_.findings.empty() && report_.findings.front().severity != Severity::info;
    text += '\n';
    for (const std::string& line : wrap(report_.verdict, width)) {
      text += terminal.paint(worried ? Ink::yellow : report_.healthy ? Ink::green : Ink::bold, line) + '\n';
    }
    int number = 0;
    for (const Finding& finding : report_.findings) {
      const Ink ink = finding.severity == Severity::critical  ? Ink::red
                      : finding.severity == Severity::warning ? Ink::yellow
                                                              : Ink::blue;
      text +=
          fmt::format("\n  {}. {} {}", ++number, terminal.paint(Ink::bold, finding.id),
                      terminal.paint(ink, fmt::format("({})", kSeverityNames[static_cast<size_t>(finding.severity)])));
      if (finding.rank) text += fmt::format(" · rank {}", *finding.rank);
      if (finding.location) text += " · " + place(*finding.location);
      if (finding.expected_speedup) text += fmt::format(" · about {:.1f}x to gain", *finding.expected_speedup);
      text += '\n';
      if (finding.location && !source(*finding.location).empty()) {
        text += "     " + terminal.paint(Ink::dim, "│ " + clip(source(*finding.location), width - 7)) + '\n';
      }
      paragraph("     ", finding.evidence);
      paragraph("     → ", finding.advice);
    }
  }

  const Run& run_;
  const Report& report_;
  const Summary& summary_;
  std::optional<Outlook> outlook_;
};

}  // namespace

std::string status_words(const RunInfo& info) {
  const std::string word(kStatusNames[static_cast<size_t>(info.status)]);
  if (info.signal) return fmt::format("{} ({})", word, signal_name(*info.signal));
  return info.exit_code.value_or(0) != 0 ? fmt::format("{} (exit {})", word, *info.exit_code) : word;
}

std::string report_text(const Run& run, const Report& report, const Terminal& terminal) {
  return ReportPage(run, report, terminal).render();
}

}  // namespace torchpulse
