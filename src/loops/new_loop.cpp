#include "loops/new_loop.h"

#include <span>
#include <unordered_map>
#include <unordered_set>

namespace torchpulse::loops {
namespace {

// An inner loop over one batch is part of that batch's step unless it is this long.
constexpr uint64_t kRepeatsOnOneBatch = 64;
// A step may be so many times as long as any before it, and still be one.
constexpr uint64_t kGrowthOfAStep = 4;

using Numbers = std::span<const uint64_t>;

class ActorCounts {
 public:
  ActorCounts(const MarkLog& log, Numbers marks) : log_(log), marks_(marks) {
    for (const uint64_t number : marks) most_ = std::max(most_, ++counts_[log[number].actor.key()]);
  }

  uint64_t most() const { return most_; }

  std::optional<Actor> first_that_recurs() const {
    for (const uint64_t number : marks_) {
      if (counts_.at(log_[number].actor.key()) > 1) return log_[number].actor;
    }
    return std::nullopt;
  }

 private:
  const MarkLog& log_;
  Numbers marks_;
  std::unordered_map<uint64_t, uint64_t> counts_;
  uint64_t most_ = 0;
};

// The index after the last mark for which `holds` is true. The first mark always counts as one.
template <typename Predicate>
size_t after_last(const MarkLog& log, Numbers marks, Predicate holds) {
  size_t index = marks.size();
  while (index > 1 && !holds(log[marks[index - 1]])) --index;
  return index;
}

std::vector<uint64_t> of_newcomers(const MarkLog& log, Numbers earlier, Numbers later) {
  std::unordered_set<uint64_t> known;
  for (const uint64_t number : earlier) known.insert(log[number].actor.key());
  std::vector<uint64_t> numbers;
  for (const uint64_t number : later) {
    if (!known.contains(log[number].actor.key())) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

std::optional<NewLoop> find_new_loop(const MarkLog& log, MarkRange segment, const StepRule& rule,
                                     uint64_t longest_round, Absence absence) {
  const size_t searched = 2 * (kLongestStep + longest_round);
  const std::vector<uint64_t> all = log.last_of(rule.source, segment, searched);
  const Numbers marks(all);
  const size_t absence_start = after_last(log, marks, [&rule](const Mark& mark) { return rule.comes_round(mark); });
  if (absence_start >= marks.size()) return std::nullopt;
  const size_t step_start = after_last(log, marks, [&rule](const Mark& mark) { return rule.begins_step(mark); });
  const bool replaces = absence_start == 1 && marks.size() < searched && segment.first >= log.oldest();
  const bool on_one_batch = step_start == absence_start && log[marks[step_start - 1]].fresh_batch;
  const uint64_t repeats = on_one_batch ? kRepeatsOnOneBatch : kRepeatsOfALoop;

  const auto newcomers = of_newcomers(log, marks.first(absence_start), marks.subspan(absence_start));
  const ActorCounts newcomer_counts(log, newcomers);
  if (newcomer_counts.most() >= (absence == Absence::may_end ? repeats : 2)) {
    return NewLoop{newcomers.front(), newcomer_counts.first_that_recurs(), replaces};
  }

  // Actors that the loop knows make a new one only if no step begins any more.
  const Numbers open_step = marks.subspan(step_start);
  if (open_step.size() < kRepeatsOfALoop + kGrowthOfAStep * longest_round) return std::nullopt;
  const Numbers surplus = open_step.subspan(longest_round);
  const ActorCounts surplus_counts(log, surplus);
  if (surplus_counts.most() >= repeats) return NewLoop{surplus.front(), surplus_counts.first_that_recurs(), replaces};

  // Each mark has an actor of its own. Model calls may yet be the layers of one pass.
  const bool is_no_step =
      absence == Absence::too_long || (absence == Absence::final && rule.source != StepSource::forward);
  if (is_no_step && surplus_counts.most() == 1) return NewLoop{surplus.front(), std::nullopt, replaces};
  return std::nullopt;
}

}  // namespace torchpulse::loops
