#include "loops/weaker_marks.h"

namespace torchpulse::loops {
namespace {

// Fewer calls than this are no loop: a test of a model's shapes, say.
constexpr uint64_t kLeastLoop = 3;

uint64_t line_key(const Mark& mark) {
  return uint64_t{mark.site} << 8 | static_cast<uint64_t>(mark.source) << 1 | (mark.gradients ? 1 : 0);
}

uint64_t actor_key(const Mark& mark) {
  return (mark.actor.key() + 1) * 0x9E3779B97F4A7C15 ^ static_cast<uint64_t>(mark.source);
}

uint64_t call_key(const Mark& mark) { return actor_key(mark) * 0x9E3779B97F4A7C15 ^ line_key(mark); }

std::unordered_map<uint64_t, uint64_t> count_keys(const MarkLog& log, MarkRange range, uint64_t (*key)(const Mark&)) {
  range = log.kept(range);
  std::unordered_map<uint64_t, uint64_t> counts;
  for (uint64_t number = range.first; number < range.end; ++number) ++counts[key(log[number])];
  return counts;
}

}  // namespace

uint64_t first_step_start(const MarkLog& log, MarkRange lead_in, std::optional<MarkRange> second_step) {
  // Steps differ widely in their calls, as episodes of reinforcement learning do.
  constexpr uint64_t kSpreadOfSteps = 64;
  constexpr uint64_t kLongestAccumulation = 1024;
  lead_in = log.kept(lead_in);
  auto counts = count_keys(log, lead_in, call_key);
  auto in_second_step = count_keys(log, second_step.value_or(MarkRange{}), call_key);
  for (uint64_t number = lead_in.end; number > lead_in.first; --number) {
    const Mark& mark = log[number - 1];
    const uint64_t guessed = mark.gradients ? kLongestAccumulation : 0;
    const uint64_t most_in_a_step = second_step ? kSpreadOfSteps * in_second_step[call_key(mark)] : guessed;
    const uint64_t count = counts[call_key(mark)];
    if (count >= kLeastLoop && count > most_in_a_step) return number;
  }
  return lead_in.first;
}

std::optional<uint64_t> first_stranger(const MarkLog& log, MarkRange segment, MarkRange tail) {
  tail = log.kept(tail);
  if (tail.end - tail.first < kLeastLoop) return std::nullopt;
  const auto known = count_keys(log, segment, actor_key);
  auto counts = count_keys(log, tail, actor_key);
  for (uint64_t number = tail.first; number < tail.end; ++number) {
    const uint64_t key = actor_key(log[number]);
    if (counts[key] >= kLeastLoop && !known.contains(key)) return number;
  }
  return std::nullopt;
}

void WeakerMarkCounts::add(const Mark& mark) {
  Count& count = counts_[line_key(mark)];
  if (count.round != round_) count = {.round = round_, .most_before = std::max(count.most_before, count.in_round)};
  ++count.in_round;
}

void WeakerMarkCounts::accept(const MarkLog& log, MarkRange tail) {
  for (const auto& entry : count_keys(log, tail, line_key)) counts_[entry.first].most_before = MarkLog::kCapacity;
}

std::optional<uint64_t> WeakerMarkCounts::first_unusual(const MarkLog& log, MarkRange tail) const {
  // A final evaluation may be on a larger set than those between the epochs.
  constexpr uint64_t kSpreadOfRounds = 8;
  tail = log.kept(tail);
  auto by_line = count_keys(log, tail, line_key);
  auto by_actor = count_keys(log, tail, actor_key);
  for (uint64_t number = tail.first; number < tail.end; ++number) {
    const uint64_t key = line_key(log[number]);
    const auto found = counts_.find(key);
    const Count count = found == counts_.end() ? Count() : found->second;
    const uint64_t usual = std::max(count.most_before, count.round == round_ ? 0 : count.in_round);
    if (by_actor[actor_key(log[number])] >= kLeastLoop && by_line[key] > kSpreadOfRounds * usual) return number;
  }
  return std::nullopt;
}

}  // namespace torchpulse::loops
