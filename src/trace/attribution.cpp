#include "trace/attribution.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

namespace torchpulse::trace {
namespace {

constexpr size_t kMostListed = 4000, kMostWorkRows = 4000;

// Kernels that overlap share the time. A copy has only the time in which no kernel runs, and a collective has none.
std::vector<int64_t> own_times(const std::vector<Activity>& activities) {
  std::vector<int64_t> times(activities.size());
  const auto sweep = [&](auto counts, auto visit) {
    int64_t reached = 0;
    for (size_t i = 0; i < activities.size(); ++i) {
      const Activity& it = activities[i];
      if (!counts(it)) continue;
      visit(i, std::max<int64_t>(it.end_ns - std::max(it.start_ns, reached), 0));
      reached = std::max(reached, it.end_ns);
    }
  };
  const auto is_kernel = [](const Activity& it) { return it.kind == Activity::Kind::kernel; };
  int64_t in_kernels = 0, in_all = 0;
  sweep(is_kernel, [&](size_t, int64_t time) { in_kernels += time; });
  sweep([](const Activity& it) { return it.kind != Activity::Kind::collective; },
        [&](size_t, int64_t time) { in_all += time; });
  for (const auto& [kind, total] :
       {std::pair(Activity::Kind::kernel, in_kernels), std::pair(Activity::Kind::transfer, in_all - in_kernels)}) {
    double sum = 0;
    for (const Activity& it : activities) sum += it.kind == kind ? static_cast<double>(it.end_ns - it.start_ns) : 0;
    for (size_t i = 0; i < activities.size() && sum > 0; ++i) {
      const auto duration = static_cast<double>(activities[i].end_ns - activities[i].start_ns);
      if (activities[i].kind == kind) times[i] = std::llround(duration * static_cast<double>(total) / sum);
    }
  }
  return times;
}

class WorkTable {
 public:
  explicit WorkTable(const Look& look) : look_(look) {}

  // Returns the number of its row.
  int64_t add(const Activity& activity, int64_t time_ns) {
    const Operator op = activity.op >= 0 ? look_.operators()[static_cast<size_t>(activity.op)] : kUnknown;
    const Phase phase = activity.kind == Activity::Kind::kernel     ? op.phase
                        : activity.kind == Activity::Kind::transfer ? Phase::transfer
                                                                    : Phase::communication;
    Key key{op.place, op.name, activity.name, phase, op.traits, op.arithmetic};
    if (rows_.size() >= kMostWorkRows && !numbers_.contains(key)) key = {{}, 0, 0, phase, kUncounted, op.arithmetic};
    const auto [entry, is_new] = numbers_.try_emplace(key, rows_.size());
    if (is_new) {
      const auto& [place, name, kernel, its_phase, traits, arithmetic] = key;
      rows_.push_back({place.site, place.layer, name, kernel, static_cast<int64_t>(its_phase), traits,
                       static_cast<int64_t>(arithmetic)});
    }
    wire::WorkRow& row = rows_[entry->second];
    ++row.launches;
    row.time_ns += time_ns;
    if (activity.op >= 0) {
      auto& longest = longest_.try_emplace(activity.op, -1, 0).first->second;
      if (time_ns > longest.first) longest = {time_ns, entry->second};
    }
    return static_cast<int64_t>(entry->second) + 1;
  }

  // An operator's cost stands in the row of its longest kernel.
  std::vector<wire::WorkRow> take() {
    constexpr double kLargest = 1e16;
    for (const auto& [index, longest] : longest_) {
      const Operator& op = look_.operators()[static_cast<size_t>(index)];
      wire::WorkRow& row = rows_[longest.second];
      ++row.calls;
      row.flops = static_cast<int64_t>(std::min(static_cast<double>(row.flops) + op.flops, 7 * kLargest));
      row.bytes = static_cast<int64_t>(std::min(static_cast<double>(row.bytes) + op.bytes, kLargest));
    }
    return std::move(rows_);
  }

 private:
  using Key = std::tuple<Place, uint32_t, uint32_t, Phase, uint8_t, Arithmetic>;
  static constexpr Operator kUnknown{.traits = kUncounted};

  const Look& look_;
  std::map<Key, size_t> numbers_;
  std::vector<wire::WorkRow> rows_;
  std::unordered_map<int32_t, std::pair<int64_t, size_t>> longest_;  // by operator: a time and a row
};

std::vector<wire::SpanRow> steps_and_phases(const Look& look) {
  std::vector<wire::SpanRow> rows;
  int64_t start_ns = look.start_ns();
  for (const int64_t end_ns : look.step_ends_ns()) {
    rows.push_back({start_ns - look.start_ns(), end_ns - start_ns});
    start_ns = end_ns;
  }
  for (const HostSpan& span : look.spans) {
    if (rows.size() == kMostListed) break;
    if (span.end_ns < span.start_ns) continue;
    rows.push_back({span.start_ns - look.start_ns(), span.end_ns - span.start_ns, 1, static_cast<int64_t>(span.phase),
                    0, span.site});
  }
  return rows;
}

}  // namespace

Attribution attribute(const Look& look, std::vector<Activity> activities) {
  std::stable_sort(activities.begin(), activities.end(), [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
  const std::vector<int64_t> times = own_times(activities);
  Attribution result{.idle = idle_by_line(look, activities), .spans = steps_and_phases(look)};
  WorkTable work(look);
  std::unordered_map<int32_t, int64_t> span_numbers{{-1, 0}};
  for (size_t i = 0; i < activities.size(); ++i) {
    const Activity& activity = activities[i];
    result.kernel_count += activity.kind == Activity::Kind::kernel;
    result.busy_ns += times[i];
    const int64_t row = work.add(activity, times[i]);
    if (i >= kMostListed) continue;
    const auto [span, is_new] = span_numbers.try_emplace(activity.op, std::ssize(result.spans) + 1);
    if (is_new) {
      const Operator& op = look.operators()[static_cast<size_t>(activity.op)];
      result.spans.push_back({op.start_ns - look.start_ns(), op.end_ns - op.start_ns, 2, static_cast<int64_t>(op.phase),
                              op.name, op.place.site});
    }
    result.kernels.push_back(
        {activity.start_ns - look.start_ns(), activity.end_ns - activity.start_ns, activity.name, row, span->second});
  }
  result.work = work.take();
  return result;
}

}  // namespace torchpulse::trace
