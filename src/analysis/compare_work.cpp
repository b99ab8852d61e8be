#include "analysis/compare_work.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/stats.h"
#include "base/text.h"
#include "base/units.h"
#include "store/notes.h"

namespace torchpulse::compare {
namespace {

// The mean number of elements in a sample of the model's first input.
std::optional<double> sample_size(const Rank& rank) {
  std::map<int64_t, double> sizes;
  for (const ShapeNote& note : notes_of<ShapeNote>(rank)) {
    const std::string text = note.text.value_or("");
    const std::vector<std::string> lengths = split(text.substr(0, text.find(',')), 'x');
    double& size = sizes[note.id.value_or(0)] = 1;
    for (size_t i = 1; i < lengths.size(); ++i) size *= std::strtod(lengths[i].c_str(), nullptr);
  }
  std::vector<double> values;
  for (const Step& step : rank.steps) {
    if (const auto size = sizes.find(step.shape); size != sizes.end()) values.push_back(size->second);
  }
  return mean(values);
}

void add_size_caveat(const Rank& a, const Rank& b, Work& work) {
  constexpr double kSameSize = 1.1;
  const auto size_a = sample_size(a), size_b = sample_size(b);
  if (!(size_a > 0 && size_b > 0) || std::max(*size_a, *size_b) <= kSameSize * std::min(*size_a, *size_b)) return;
  work.caveats.push_back(fmt::format(
      "A sample is not the same size in both runs: the model's input has {} elements for each in A and {} in B, with "
      "any padding.",
      format_number(size_a), format_number(size_b)));
}

void divide(Costs& costs, double tokens, double relative_error) {
  constexpr double kDegrees = 20;
  const Estimate each = Estimate{1, relative_error * relative_error, kDegrees} * (1 / tokens);
  for (std::optional<Estimate>* cost : {&costs.time, &costs.median_time, &costs.energy_j}) {
    if (*cost) *cost = **cost * each;
  }
  for (std::optional<Estimate>& phase : costs.phases) {
    if (phase) phase = *phase * each;
  }
  for (std::optional<double>* figure : {&costs.bare_energy_j, &costs.samples_per_unit}) {
    if (*figure) **figure /= tokens;
  }
}

// Unless the texts measurably differ in length they are taken for the same, so that the few batches which were counted
// do not blur the result.
void divide_by_tokens(const Tokens& a, const Tokens& b, const Rank& rank_a, const Rank& rank_b, Work& work) {
  const double each_a = a.per_sample.value_or(1), each_b = b.per_sample.value_or(1);
  work.unit = "token";
  if (std::abs(std::log(each_b / each_a)) <= 2 * std::hypot(a.relative_error, b.relative_error)) {
    divide(work.a, (each_a + each_b) / 2, 0);
    divide(work.b, (each_a + each_b) / 2, 0);
    return add_size_caveat(rank_a, rank_b, work);
  }
  divide(work.a, each_a, a.relative_error);
  divide(work.b, each_b, b.relative_error);
  work.caveats.push_back(
      fmt::format("A sample is not the same size in both runs: it has about {} real tokens in A and {} in B.",
                  format_number(each_a), format_number(each_b)));
}

Costs request_costs(const Rank& rank, bool per_token) {
  std::vector<double> times;
  double units = 0;
  for (const Request& request : steady_requests(inference_requests(rank))) {
    if (request.has(Request::kUnread) || (per_token && request.output_tokens == 0)) continue;
    times.push_back(static_cast<double>(request.duration_ns) / 1e6);
    units += per_token ? static_cast<double>(request.output_tokens) : 1;
  }
  if (times.size() < kFewestSteps) return {};
  const double scale = static_cast<double>(times.size()) / units;
  return {.time = batched_mean(times) * scale, .median_time = batched_median(times) * scale};
}

// A server's steps hold its pauses, and those of generation change with the way in which its model is run.
std::optional<Work> work_of_requests(const Run& a, const Report& report_a, const Run& b, const Report& report_b) {
  if (!report_a.infers() || !report_b.infers()) return std::nullopt;
  const bool per_token = report_a.requests->generate && report_b.requests->generate;
  const bool must = report_a.hides_steps() || report_b.hides_steps();
  if (!per_token && !must) return std::nullopt;
  Work work{per_token ? "token" : "request", request_costs(a.main(), per_token), request_costs(b.main(), per_token)};
  if (!must && (!work.a.time || !work.b.time)) return std::nullopt;
  if (must) work.caveats.emplace_back("The times are latencies, which also depend on how many requests come at once.");
  if (!per_token) add_size_caveat(a.main(), b.main(), work);
  return work;
}

}  // namespace

Work work_of(const Run& a, const Report& report_a, const Run& b, const Report& report_b) {
  if (std::optional<Work> work = work_of_requests(a, report_a, b, report_b)) return std::move(*work);
  const Rank &rank_a = report_a.shown(a).main(), &rank_b = report_b.shown(b).main();
  const Summary &summary_a = report_a.summary, &summary_b = report_b.summary;
  const bool has_tokens = report_a.tokens && report_a.tokens->per_s && report_b.tokens && report_b.tokens->per_s;
  const bool work_differs = summary_a.batch_size != summary_b.batch_size || rank_a.world_size != rank_b.world_size;
  const bool per_sample = has_tokens || (work_differs && summary_a.batch_size && summary_b.batch_size);
  Work work{per_sample ? "sample" : "step", costs_of(rank_a, summary_a, per_sample),
            costs_of(rank_b, summary_b, per_sample)};
  if (has_tokens) {
    divide_by_tokens(*report_a.tokens, *report_b.tokens, rank_a, rank_b, work);
  } else if (work.a.time && work.b.time) {
    add_size_caveat(rank_a, rank_b, work);
    if (work_differs && !per_sample)
      work.caveats.emplace_back("A batch size is unknown, so a step may not be the same work in both runs.");
  }
  return work;
}

}  // namespace torchpulse::compare
