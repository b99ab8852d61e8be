#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "analysis/rules/rules.h"
#include "base/clock.h"
#include "base/stats.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

constexpr size_t kBlocks = 4;  // of steps: a rank must be the slow one in three of them
constexpr double kStragglingShare = 0.15;
constexpr double kLeastLag = 1 * kMillisecond;
constexpr size_t kMostStragglers = 3;

// One rank's mean step, in each block of the steps that all ranks have.
struct RankPace {
  const RuleInput* input = nullptr;
  std::array<ByPhase<double>, kBlocks> blocks{};

  double in(Phase phase) const {
    double sum = 0;
    for (const auto& block : blocks) sum += block[phase];
    return sum / kBlocks;
  }
};

std::vector<RankPace> common_paces(std::span<const RuleInput> ranks) {
  std::vector<RankPace> paces;
  int64_t first = 0, end = std::numeric_limits<int64_t>::max();
  for (const RuleInput& input : ranks) {
    // A rank that died early must not hide a straggler among the others.
    if (input.step.count < static_cast<int64_t>(kBlocks) || input.rank.world_size < 2) continue;
    paces.push_back({&input});
    first = std::max(first, input.rank.first_step + static_cast<int64_t>(input.summary.warmup_steps));
    end = std::min(end, input.rank.step_count());
  }
  const int64_t length = (end - first) / static_cast<int64_t>(kBlocks);
  if (paces.size() < 2 || length < 1) return {};
  for (RankPace& pace : paces) {
    const Step* step = &pace.input->rank.steps[static_cast<size_t>(first - pace.input->rank.first_step)];
    for (auto& block : pace.blocks) {
      for (int64_t i = 0; i < length; ++i, ++step) {
        for (size_t phase = 0; phase < kPhaseCount; ++phase) block[phase] += static_cast<double>(step->phase_ns[phase]);
      }
      for (double& time : block) time /= static_cast<double>(length);
    }
  }
  return paces;
}

// The lower median, so that of two ranks the quicker is the measure.
template <typename Value>
double typical(const std::vector<RankPace>& paces, Value value) {
  std::vector<double> values;
  for (const RankPace& pace : paces) values.push_back(value(pace));
  const auto middle = values.begin() + static_cast<ptrdiff_t>((values.size() - 1) / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// Sets of phases in which a rank cannot be waiting for the others, the surest first. A wait can hide in `forward`
// only if the slow rank is slow before it, and in `backward` only if collectives are not timed. A GPU's collectives
// do not block the host, which then meets their delay wherever it next waits for the GPU.
std::vector<std::vector<Phase>> own_phases(const std::vector<RankPace>& paces) {
  std::vector<std::vector<Phase>> sets = {
      {Phase::data, Phase::checkpoint, Phase::evaluation, Phase::optimizer, Phase::other}};
  const auto widen = [&sets](Phase phase) {
    std::vector<Phase> wider = sets.back();
    wider.push_back(phase);
    sets.push_back(std::move(wider));
  };
  if (!paces.front().input->on_cpu()) return sets;
  widen(Phase::forward);
  const auto waits = [](const RankPace& pace) {
    return pace.in(Phase::communication) >= kStragglingShare * pace.input->step.time;
  };
  if (std::any_of(paces.begin(), paces.end(), waits)) widen(Phase::backward);
  return sets;
}

const char* straggler_advice(Phase phase) {
  switch (phase) {
    case Phase::data:
      return "Check this rank's share of the data, its disk and its cores: its samples may be larger or slower to "
             "read.";
    case Phase::checkpoint:
    case Phase::evaluation:
      return "Do this less often, or share it among the ranks.";
    case Phase::other:
      return "Look for work that only this rank does, such as logging, and do it less often or in another thread.";
    default:
      return "Give every rank batches of equal size, and check this rank's device for heat or other processes.";
  }
}

Finding describe_straggler(const std::vector<RankPace>& paces, const RankPace& slow, const std::vector<Phase>& phases,
                           double lag) {
  const auto usual = [&](Phase phase) {
    return typical(paces, [phase](const RankPace& pace) { return pace.in(phase); });
  };
  const Phase phase = *std::max_element(phases.begin(), phases.end(),
                                        [&](Phase a, Phase b) { return slow.in(a)-usual(a) < slow.in(b)-usual(b); });
  const RuleInput& input = *slow.input;
  const double share = std::min(lag / input.step.time, 0.99);
  return {.severity = Severity::warning,
          .expected_speedup = 1 / (1 - share),
          .rank = input.rank.rank,
          .location = location_of(input.slowest_site(phase)),
          .evidence = fmt::format("Rank {}{} holds the others up: it spends {} a step in {}, where they spend {}.",
                                  input.rank.rank, input.rank.host.empty() ? "" : " on " + input.rank.host,
                                  format_duration(slow.in(phase)), kPhaseNames[static_cast<size_t>(phase)],
                                  format_duration(usual(phase))),
          .advice = straggler_advice(phase),
          // Ahead of what the same rank's other rules say of its cause.
          .weight = 0.95 + share / 100};
}

Findings stragglers_in(const std::vector<RankPace>& paces, const std::vector<Phase>& phases) {
  const auto own_time = [&](const RankPace& pace, size_t block) {
    double sum = 0;
    for (const Phase phase : phases) sum += pace.blocks[block][phase];
    return sum;
  };
  std::array<double, kBlocks> usual{};
  for (size_t block = 0; block < kBlocks; ++block)
    usual[block] = typical(paces, [&](const RankPace& pace) { return own_time(pace, block); });

  std::vector<std::pair<double, const RankPace*>> slow;
  for (const RankPace& pace : paces) {
    std::array<double, kBlocks> lags{};
    for (size_t block = 0; block < kBlocks; ++block) lags[block] = own_time(pace, block) - usual[block];
    std::sort(lags.begin(), lags.end());
    if (lags[1] >= std::max(kStragglingShare * pace.input->step.time, kLeastLag)) slow.emplace_back(*mean(lags), &pace);
  }
  std::sort(slow.rbegin(), slow.rend());
  slow.resize(std::min(slow.size(), kMostStragglers));
  Findings findings;
  for (const auto& [lag, pace] : slow) findings.push_back(describe_straggler(paces, *pace, phases, lag));
  return findings;
}

}  // namespace

Findings straggler(std::span<const RuleInput> ranks) {
  const std::vector<RankPace> paces = common_paces(ranks);
  if (paces.empty()) return {};
  for (const std::vector<Phase>& phases : own_phases(paces)) {
    if (Findings findings = stragglers_in(paces, phases); !findings.empty()) return findings;
  }
  return {};
}

}  // namespace torchpulse::rules
