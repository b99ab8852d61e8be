#include "store/nodes.h"

#include <algorithm>
#include <set>

namespace torchpulse {
namespace {

const Rank* furthest_rank(const Run& node) {
  const auto most = std::max_element(node.ranks.begin(), node.ranks.end(),
                                     [](const Rank& a, const Rank& b) { return a.step_count() < b.step_count(); });
  return most == node.ranks.end() || most->steps.empty() ? nullptr : &*most;
}

// A launcher is rank 0 of 1 on every node, and does not count.
std::set<int> ranks_trained(const Run& node) {
  std::set<int> ranks;
  for (const Rank& rank : node.ranks) {
    if (rank.world_size > 1 || rank.step_count() > 0) ranks.insert(rank.rank);
  }
  return ranks;
}

// An elastic job hands ranks from node to node, but those nodes run at the same time.
bool replaces(const Run& later, const Run& earlier) {
  if (!ended_before(earlier.info, later.info)) return false;
  const std::set<int> old_ranks = ranks_trained(earlier), new_ranks = ranks_trained(later);
  if (old_ranks.empty() || new_ranks.empty()) return later.info.host == earlier.info.host && old_ranks.empty();
  return std::any_of(old_ranks.begin(), old_ranks.end(), [&](int rank) { return new_ranks.contains(rank); });
}

// What to add to the times of `rank` to get those of `reference`.
int64_t lead_over(const Rank& reference, const Rank& rank) {
  const int64_t step = std::min(reference.step_count(), rank.step_count()) - 1;
  if (step < reference.first_step || step < rank.first_step) return 0;
  const auto start = [step](const Rank& of) { return of.steps[static_cast<size_t>(step - of.first_step)].start_ns; };
  return start(reference) - start(rank);
}

void delay_rank(Rank& rank, int64_t ns) {
  rank.last_event_ns += ns;
  for (Step& step : rank.steps) step.start_ns += ns;
  for (Segment& segment : rank.segments) segment.start_ns += ns;
  for (Note& note : rank.notes) note.time_ns += ns;
  for (MemorySample& sample : rank.memory) sample.time_ns += ns;
  for (SensorSample& sample : rank.sensors) sample.time_ns += ns;
  for (KernelWindow& window : rank.windows) {
    window.start_ns += ns;
    window.end_ns += ns;
    for (Kernel& kernel : window.kernels) kernel.start_ns += ns;
    for (HostSpan& span : window.spans) span.start_ns += ns;
  }
  for (GpuStep& step : rank.gpu_steps) step.time_ns += ns;
}

}  // namespace

size_t drop_replaced_nodes(std::vector<Run>& nodes) {
  const auto any_node = [&nodes](auto holds) { return std::any_of(nodes.begin(), nodes.end(), holds); };
  const auto is_replaced = [&](const Run& node) {
    return any_node([&](const Run& other) { return replaces(other, node); });
  };
  std::vector<const Run*> successors;
  for (const Run& node : nodes) {
    if (any_node([&](const Run& other) { return replaces(node, other); }) && !is_replaced(node))
      successors.push_back(&node);
  }
  std::vector<bool> replaced;
  for (const Run& node : nodes) {
    // Its own successor may be missing.
    const auto is_later = [&node](const Run* successor) { return ended_before(node.info, successor->info); };
    const bool is_old = !successors.empty() && std::all_of(successors.begin(), successors.end(), is_later);
    replaced.push_back(is_old || is_replaced(node));
  }
  std::vector<Run> kept;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!replaced[i]) kept.push_back(std::move(nodes[i]));
  }
  nodes = std::move(kept);
  return replaced.size() - nodes.size();
}

void align_nodes(std::vector<Run>& nodes) {
  const Rank* reference = nullptr;
  for (const Run& node : nodes) {
    const Rank* rank = furthest_rank(node);
    if (rank && (!reference || rank->step_count() > reference->step_count())) reference = rank;
  }
  if (!reference || nodes.size() < 2) return;
  std::vector<int64_t> delays;
  for (const Run& node : nodes) {
    const Rank* rank = furthest_rank(node);
    delays.push_back(rank ? lead_over(*reference, *rank) : 0);
  }
  // The job began when its first node did.
  const int64_t least = *std::min_element(delays.begin(), delays.end());
  for (size_t i = 0; i < nodes.size(); ++i) {
    const int64_t ns = delays[i] - least;
    nodes[i].info.start_unix_ns -= ns;
    nodes[i].info.duration_ns += ns;
    for (Rank& rank : nodes[i].ranks) delay_rank(rank, ns);
  }
}

}  // namespace torchpulse
