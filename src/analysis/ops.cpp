#include "analysis/ops.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/clock.h"
#include "base/json.h"
#include "base/stats.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

// Each operator was timed between two waits for the GPU; `overhead_ns` is what that costs an operator with no work.
template <typename Kind>
std::vector<OpCost> op_costs(const Rank& rank, const OpsStartNote& start, double steps, double overhead_ns) {
  std::vector<OpCost> costs;
  double total_ns = 0;
  for (const Kind& note : notes_of<Kind>(rank)) {
    if (note.position < start.position) continue;  // of a window that was begun again
    if (!note.name || !note.calls || !note.total_ns) continue;
    const auto calls = static_cast<double>(*note.calls);
    const double ns = std::max(static_cast<double>(*note.total_ns) - calls * overhead_ns, 0.0);
    OpCost cost{.name = *note.name, .calls_per_step = calls / steps, .ns_per_step = ns / steps};
    if constexpr (requires { note.class_name; }) cost.type = note.class_name.value_or("");
    if (note.flops > 0) cost.flops_per_step = *note.flops / steps;
    costs.push_back(std::move(cost));
    total_ns += ns / steps;
  }
  for (OpCost& cost : costs) cost.share = total_ns > 0 ? cost.ns_per_step / total_ns : 0;
  std::stable_sort(costs.begin(), costs.end(), [](const OpCost& a, const OpCost& b) { return a.share > b.share; });
  return costs;
}

// The host runs ahead of a GPU and then waits, so single steps mislead: this is the median over blocks of steps.
std::optional<double> undisturbed_step_ns(const Rank& rank) {
  const StepRange window = ops_steps(rank);
  const size_t block = std::clamp<size_t>(rank.steps.size() / 8, 1, 100);
  std::vector<double> means;
  double sum = 0;
  size_t count = 0;
  for (size_t i = 1; i < rank.steps.size(); ++i) {
    if (window.holds(rank.first_step + static_cast<int64_t>(i))) continue;
    sum += static_cast<double>(rank.steps[i].duration_ns());
    if (++count % block == 0) means.push_back(std::exchange(sum, 0) / static_cast<double>(block));
  }
  return median(std::move(means));
}

Json op_costs_json(const std::vector<OpCost>& costs) {
  Json rows = Json::array();
  for (const OpCost& cost : costs) {
    Json row = {{"name", cost.name},
                {"calls_per_step", cost.calls_per_step},
                {"ms_per_step", cost.ns_per_step / kMillisecond},
                {"share", cost.share},
                {"flops_per_step", cost.flops_per_step}};
    if (!cost.type.empty()) row["class"] = cost.type;
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace

std::optional<double> OpsProfile::share_of_peak() const {
  if (!flops_per_s || !(peak_flops_per_s > 0)) return std::nullopt;
  return *flops_per_s / *peak_flops_per_s;
}

StepRange ops_steps(const Rank& rank) {
  if (const auto search = notes_of<NanSearchNote>(rank); !search.empty())
    return {search.front().step,
            search.back().on.is_false() ? search.back().step : std::numeric_limits<int64_t>::max()};
  const auto start = last_note<OpsStartNote>(rank);
  if (!start) return {};
  const auto end = last_note<OpsEndNote>(rank);
  return {start->step, end && end->position > start->position ? end->step : std::numeric_limits<int64_t>::max()};
}

std::optional<OpsProfile> ops_profile(const Rank& rank) {
  const auto start = last_note<OpsStartNote>(rank);
  const auto end = last_note<OpsEndNote>(rank);
  if (!end || (start && end->position < start->position)) return std::nullopt;
  if (end->problem || !start || !(end->steps > 0))
    return OpsProfile{.problem = end->problem.value_or("the record of the timed steps is incomplete")};

  OpsProfile profile{.first_step = start->step + 1, .steps = *end->steps};
  const auto steps = static_cast<double>(profile.steps);
  // An overhead that was not measured is not taken off.
  const auto overhead_ns = static_cast<double>(end->overhead_ns.value_or(0));
  profile.layers = op_costs<OpsLayerNote>(rank, *start, steps, overhead_ns);
  profile.operators = op_costs<OpsOperatorNote>(rank, *start, steps, overhead_ns);
  profile.peak_flops_per_s = end->peak_flops_per_s;
  profile.peak_dtype = end->dtype.value_or("");
  if (end->flops > 0) {
    profile.flops_per_step = *end->flops / steps;
    if (const auto step_ns = undisturbed_step_ns(rank); step_ns > 0)
      profile.flops_per_s = *profile.flops_per_step / *step_ns * kSecond;
  }
  return profile;
}

Json ops_json(const OpsProfile& profile) {
  return {{"problem", profile.problem.empty() ? Json() : Json(profile.problem)},
          {"first_step", profile.steps > 0 ? Json(profile.first_step) : Json()},
          {"steps", profile.steps},
          {"flops_per_step", profile.flops_per_step},
          {"flops_per_s", profile.flops_per_s},
          {"peak_flops_per_s", profile.peak_flops_per_s},
          {"peak_dtype", profile.peak_dtype.empty() ? Json() : Json(profile.peak_dtype)},
          {"share_of_peak", profile.share_of_peak()},
          {"layers", op_costs_json(profile.layers)},
          {"operators", op_costs_json(profile.operators)}};
}

}  // namespace torchpulse
