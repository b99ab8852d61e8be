#include <algorithm>
#include <map>

#include "base/clock.h"
#include "trace/attribution.h"

namespace torchpulse::trace {
namespace {

// From `start_ns` until the next one, the host was at this line.
struct Stay {
  int64_t start_ns;
  Place place;
};

// Between two operators Python is nearly always on its way to the second. Over a longer time it did something else.
void add_stays_between(const Look& look, int64_t from_ns, int64_t to_ns, const Place& next, std::vector<Stay>& stays) {
  constexpr int64_t kShort = 300 * kMicrosecond, kShortWithoutSample = 4 * kMillisecond;
  if (to_ns - from_ns <= kShort) return stays.push_back({from_ns, next});
  const auto after = [&look](int64_t time_ns) {
    return std::partition_point(look.samples.begin(), look.samples.end(),
                                [time_ns](const HostSample& sample) { return sample.time_ns < time_ns; });
  };
  const auto first = after(from_ns), last = after(to_ns);
  for (auto sample = first; sample != last; ++sample)
    stays.push_back({sample == first ? from_ns : (std::prev(sample)->time_ns + sample->time_ns) / 2, {sample->site}});
  if (first != last) return;
  const int64_t middle_ns = (from_ns + to_ns) / 2;
  const auto span = std::find_if(look.spans.begin(), look.spans.end(), [middle_ns](const HostSpan& it) {
    return it.start_ns <= middle_ns && middle_ns < it.end_ns && it.phase != Phase::forward;
  });
  if (span != look.spans.end()) return stays.push_back({from_ns, {span->site}});
  stays.push_back({from_ns, to_ns - from_ns <= kShortWithoutSample ? next : Place()});
}

std::vector<Stay> host_stays(const Look& look) {
  std::vector<Stay> stays;
  int64_t reached_ns = look.start_ns();
  const auto add = [&](int64_t start_ns, int64_t end_ns, const Place& place) {
    if (start_ns > reached_ns) add_stays_between(look, reached_ns, start_ns, place, stays);
    stays.push_back({std::max(start_ns, stays.empty() ? 0 : stays.back().start_ns), place});
    reached_ns = std::max(reached_ns, end_ns);
  };
  for (const Operator& op : look.operators()) add(op.start_ns, op.end_ns, {op.place.site});
  add(look.end_ns(), look.end_ns(), {});
  return stays;
}

}  // namespace

std::vector<wire::IdleRow> idle_by_line(const Look& look, const std::vector<Activity>& activities) {
  const std::vector<int64_t>& step_ends = look.step_ends_ns();
  if (step_ends.size() < 2) return {};
  const std::vector<Stay> stays = host_stays(look);
  std::map<Place, int64_t> times;
  const auto charge = [&](int64_t from_ns, int64_t to_ns) {
    auto next = std::partition_point(stays.begin(), stays.end(), [=](auto& stay) { return stay.start_ns <= from_ns; });
    for (; from_ns < to_ns; ++next) {
      const int64_t until_ns = next == stays.end() ? to_ns : std::min(to_ns, next->start_ns);
      times[next == stays.begin() ? Place() : std::prev(next)->place] += until_ns - from_ns;
      from_ns = until_ns;
      if (next == stays.end()) break;
    }
  };
  int64_t reached_ns = 0;
  for (const Activity& activity : activities) {
    // What the GPU did before the look is not known, so the gaps of the first step are left out.
    if (reached_ns > 0 && activity.start_ns > reached_ns && activity.launch_ns >= step_ends.front()) {
      // With work in its queue, the GPU does not wait for the host.
      if (activity.launch_ns <= reached_ns) times[Place()] += activity.start_ns - reached_ns;
      if (activity.launch_ns > reached_ns) charge(reached_ns, activity.start_ns);
    }
    reached_ns = std::max(reached_ns, activity.end_ns);
  }
  std::vector<wire::IdleRow> rows;
  const auto steps = static_cast<int64_t>(step_ends.size());
  for (const auto& [place, time_ns] : times) rows.push_back({place.site, time_ns * steps / (steps - 1)});
  return rows;
}

}  // namespace torchpulse::trace
