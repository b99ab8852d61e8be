#include "analysis/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/compare_setup.h"
#include "analysis/compare_work.h"
#include "analysis/silence.h"
#include "base/error.h"

namespace torchpulse::compare {
namespace {

using Unit = Change::Unit;
using Verdict = Change::Verdict;

// Two runs of the same code differ by a little that neither can see in itself: memory layout, clocks, neighbours.
// This is the standard deviation allowed for it, so that no interval is tighter than about 2% each way.
constexpr Estimate kBetweenRuns = {0, 0.01 * 0.01, 1000};
// A phase that moves by less than this part of a step has not changed anything.
constexpr double kLeastPhaseShift = 0.01;

struct Figure {
  std::string key, label;
  Unit unit;
  Verdict if_higher = Verdict::worse;
};

Change change_of(const Figure& figure, std::optional<double> a, std::optional<double> b) {
  Change change{figure.key, figure.label, figure.unit, a, b};
  if (a > 0 && b > 0 && std::isfinite(*a + *b)) change.ratio = *b / *a;
  return change;
}

Verdict judge(const Figure& figure, bool measurable, bool higher) {
  if (!measurable) return Verdict::same;
  if (higher || figure.if_higher == Verdict::changed) return figure.if_higher;
  return figure.if_higher == Verdict::worse ? Verdict::better : Verdict::worse;
}

// For figures read once, which have no interval: they have changed if they differ by more than `tolerance`.
Change read_change(const Figure& figure, std::optional<double> a, std::optional<double> b, double tolerance) {
  Change change = change_of(figure, a, b);
  if (a && b) change.verdict = judge(figure, std::abs(*b - *a) > tolerance * std::max(*a, *b), *b > *a);
  return change;
}

Change estimated_change(const Figure& figure, const std::optional<Estimate>& a, const std::optional<Estimate>& b,
                        double least_difference = 0) {
  const auto value = [](const std::optional<Estimate>& side) {
    return side ? std::optional(side->value) : std::nullopt;
  };
  Change change = change_of(figure, value(a), value(b));
  if (!a || !b) return change;
  bool measurable = std::abs(b->value - a->value) > least_difference;
  if (change.ratio) {
    const double margin = (*a * (1 / a->value) + *b * (1 / b->value) + kBetweenRuns).margin();
    change.interval = {*change.ratio * std::exp(-margin), *change.ratio * std::exp(margin)};
    measurable = measurable && (change.interval->low > 1 || change.interval->high < 1);
  }
  change.verdict = judge(figure, measurable, b->value > a->value);
  return change;
}

// From the time, so that the two can never disagree about more than the number of samples.
std::optional<Estimate> throughput_of(const Costs& costs) {
  if (!costs.samples_per_unit || !costs.time || costs.time->value <= 0) return std::nullopt;
  return *costs.time * (*costs.samples_per_unit * 1000 / (costs.time->value * costs.time->value));
}

std::vector<Change> phase_changes(const Costs& a, const Costs& b) {
  std::vector<Change> changes;
  if (!a.phases[0] || !b.phases[0] || !a.time || !b.time) return changes;
  const double least = kLeastPhaseShift * std::min(a.time->value, b.time->value);
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    if (std::max(a.phases[phase]->value, b.phases[phase]->value) <= least / 2) continue;
    const std::string name(kPhaseNames[phase]);
    changes.push_back(estimated_change({name, name, Unit::ms}, a.phases[phase], b.phases[phase], least));
  }
  return changes;
}

std::vector<Change> resource_changes(const Summary& a, const Costs& costs_a, const Summary& b, const Costs& costs_b,
                                     const std::string& work_unit) {
  constexpr double kAllocatorTolerance = 0.02, kProcessTolerance = 0.05, kSensorTolerance = 0.1;
  const auto peak = [&](const char* key, const char* label, auto field, double tolerance) {
    return read_change({key, label, Unit::bytes}, a.*field, b.*field, tolerance);
  };
  const auto sensed = [&](const Figure& figure, auto estimate, std::optional<double> bare_a,
                          std::optional<double> bare_b) {
    if (costs_a.*estimate && costs_b.*estimate) return estimated_change(figure, costs_a.*estimate, costs_b.*estimate);
    return read_change(figure, bare_a, bare_b, kSensorTolerance);
  };
  std::vector<Change> changes = {
      peak("peak_allocated_bytes", "peak allocated", &Summary::peak_allocated_bytes, kAllocatorTolerance),
      peak("peak_reserved_bytes", "peak reserved", &Summary::peak_reserved_bytes, kAllocatorTolerance),
      peak("peak_process_bytes", "peak process memory", &Summary::peak_process_bytes, kProcessTolerance),
      sensed({"gpu_busy", "GPU busy", Unit::share, Verdict::changed}, &Costs::gpu_busy, a.gpu_busy, b.gpu_busy),
      sensed({"power_w", "GPU power", Unit::watts, Verdict::changed}, &Costs::power_w, a.power_w, b.power_w),
      sensed({"energy_j", "GPU energy per " + work_unit, Unit::joules}, &Costs::energy_j, costs_a.bare_energy_j,
             costs_b.bare_energy_j)};
  std::erase_if(changes, [](const Change& change) { return !change.a && !change.b; });
  return changes;
}

std::vector<std::string> findings_only_in(const Report& report, const Report& other) {
  std::vector<std::string> ids;
  // One that was silenced has not gone.
  const std::vector<Finding> others = with_silenced(other);
  for (const Finding& finding : report.findings) {
    const auto same = [&](const Finding& candidate) { return candidate.id == finding.id; };
    if (std::any_of(others.begin(), others.end(), same)) continue;
    if (std::find(ids.begin(), ids.end(), finding.id) == ids.end()) ids.push_back(finding.id);
  }
  return ids;
}

void add_caveats(std::vector<std::string>& caveats, char side, const Run& run, const Report& report) {
  if (run.info.status == Status::running) caveats.push_back(fmt::format("{} is still running.", side));
  if (run.info.status == Status::failed) caveats.push_back(fmt::format("{} failed before its end.", side));
  if (run.info.status == Status::killed) caveats.push_back(fmt::format("{} was killed before its end.", side));
  if (report.segments.size() > 1) {
    caveats.push_back(fmt::format("{} has {} segments, and its times and loss are those of segment {}.", side,
                                  report.segments.size(), report.segments[report.main_segment].segment.number));
  }
  for (const Finding& finding : with_silenced(report)) {
    if (finding.id != "throttled" && finding.id != "gpu-shared") continue;
    caveats.push_back(fmt::format("{} has the finding {}: the machine may explain a difference.", side, finding.id));
  }
}

std::string how_much(const Change& change) {
  const double ratio = change.ratio.value_or(1);
  const double factor = std::max(ratio, 1 / ratio);
  const char* direction = ratio > 1 ? "slower" : "faster";
  if (factor >= 1.5) return fmt::format("{:.{}f}× {}", factor, factor >= 2 ? 1 : 2, direction);
  return fmt::format("{:.1f}% {}", (factor - 1) * 100, direction);
}

std::string speed_verdict(const Comparison& comparison) {
  const Change& time = comparison.time;
  if (!time.interval) {
    return fmt::format("Speed cannot be compared: {} fewer than {} steps after the warm-up.",
                       time.a   ? "B has"
                       : time.b ? "A has"
                                : "both runs have",
                       kFewestSteps);
  }
  if (time.verdict != Verdict::same) {
    std::string verdict =
        fmt::format("B is {} than A{}.", how_much(time), comparison.per_sample ? ", per " + comparison.unit : "");
    const Change* most = nullptr;
    for (const Change& phase : comparison.phases) {
      const bool more = !most || std::abs(*phase.b - *phase.a) > std::abs(*most->b - *most->a);
      if (phase.verdict == time.verdict && more) most = &phase;
    }
    return most ? fmt::format("{} The phase that changed most is {}.", verdict, most->label) : verdict;
  }
  const std::string verdict = fmt::format("No measurable change in speed (time per {}: {}).", comparison.work_unit(),
                                          format_interval(*time.interval));
  const Change& usual = comparison.median_time;
  if (usual.verdict == Verdict::same || !usual.ratio) return verdict;
  return fmt::format("{} But B's median step is {}.", verdict, how_much(usual));
}

}  // namespace
}  // namespace torchpulse::compare

namespace torchpulse {

Comparison compare_runs(const Run& whole_a, const Report& report_a, const Run& whole_b, const Report& report_b) {
  using namespace compare;
  const Run &a = report_a.shown(whole_a), &b = report_b.shown(whole_b);
  const Summary &summary_a = report_a.summary, &summary_b = report_b.summary;
  Comparison result{{a.folder, a.info.name, summary_a.step_count}, {b.folder, b.info.name, summary_b.step_count}};
  const Work work = work_of(whole_a, report_a, whole_b, report_b);
  const auto& [unit, costs_a, costs_b, caveats] = work;
  result.unit = unit;
  result.per_sample = unit != "step";

  result.time = estimated_change({"mean_ms", "time per " + unit, Unit::ms}, costs_a.time, costs_b.time);
  result.median_time =
      estimated_change({"median_ms", "median per " + unit, Unit::ms}, costs_a.median_time, costs_b.median_time);
  result.throughput = estimated_change({"samples_per_s", "samples a second", Unit::plain, Verdict::better},
                                       throughput_of(costs_a), throughput_of(costs_b));
  result.phases = phase_changes(costs_a, costs_b);
  result.resources = resource_changes(summary_a, costs_a, summary_b, costs_b, unit);
  result.loss = {"loss", "last loss", Unit::plain, summary_a.last_loss, summary_b.last_loss};
  result.settings = differences(settings_of(a, summary_a), settings_of(b, summary_b));
  result.environment = differences(environment_of(a), environment_of(b));
  result.findings_gone = findings_only_in(report_a, report_b);
  result.findings_new = findings_only_in(report_b, report_a);
  add_caveats(result.caveats, 'A', a, report_a);
  add_caveats(result.caveats, 'B', b, report_b);
  result.caveats.insert(result.caveats.end(), caveats.begin(), caveats.end());
  result.verdict = speed_verdict(result);
  return result;
}

Gate check_gate(const Comparison& comparison, double percent) {
  using compare::Verdict;
  const Change &time = comparison.time, &usual = comparison.median_time;
  if (!time.interval) {
    throw Error(fmt::format("--fail-if-slower needs {} steps after the warm-up, and {} has fewer; record a longer run",
                            compare::kFewestSteps, (time.a ? comparison.b : comparison.a).folder));
  }
  const double limit = 1 + percent / 100;
  const auto over = [&](const Change& change) { return change.verdict == Verdict::worse && change.ratio > limit; };
  const auto gate = [&](bool failed, const char* what, const Change& change, const char* relation) {
    return Gate{percent, failed,
                fmt::format("{} per {} changed by {} ({}), {} the limit of {:g}%.", what, comparison.work_unit(),
                            format_ratio(*change.ratio), format_interval(*change.interval), relation, percent)};
  };
  if (over(time)) return gate(true, "The time", time, "over");
  // A few stray stalls blur the mean, but not the median.
  if (over(usual) && time.interval->high >= *usual.ratio) return gate(true, "The median time", usual, "over");
  return gate(false, "The time", time, time.ratio > limit ? "too uncertain to hold against" : "within");
}

std::string format_ratio(double ratio) {
  if (std::abs(ratio - 1) < 0.0005) return "0.0%";
  return ratio >= 2 ? fmt::format("×{:.3g}", ratio) : fmt::format("{:+.1f}%", (ratio - 1) * 100);
}

std::string format_interval(const Change::Interval& interval) {
  return fmt::format("{} to {}", format_ratio(interval.low), format_ratio(interval.high));
}

}  // namespace torchpulse
