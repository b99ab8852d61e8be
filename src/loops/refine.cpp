#include "loops/refine.h"

#include <span>
#include <unordered_map>

namespace torchpulse::loops {
namespace {

using Marks = std::span<const Mark>;

bool is_by(const Mark& mark, Actor actor) { return mark.actor.id == actor.id; }

size_t count_by(Marks marks, Actor actor) {
  return std::count_if(marks.begin(), marks.end(), [actor](const Mark& mark) { return is_by(mark, actor); });
}

// The least p for which each mark has the actor of the mark p before it (the prefix function of Knuth, Morris, Pratt).
size_t period_of(Marks marks) {
  std::vector<size_t> border(marks.size());
  for (size_t i = 1; i < marks.size(); ++i) {
    size_t length = border[i - 1];
    while (length > 0 && !is_by(marks[i], marks[length].actor)) length = border[length - 1];
    border[i] = length + (is_by(marks[i], marks[length].actor) ? 1 : 0);
  }
  return marks.size() - border.back();
}

// A method that calls a model's layers itself repeats one exact sequence, in which a shared layer comes many times
// and the others once. One other module would as well be a second model that serves every few steps.
std::optional<StepRule> as_pass_over_layers(Marks marks, const StepRule& rule) {
  const size_t period = period_of(marks);
  const Marks pass = marks.first(period);
  if (2 * period > marks.size() || count_by(pass, rule.anchors.front()) < 2) return std::nullopt;
  std::unordered_map<uint32_t, int> calls;
  for (const Mark& mark : pass) ++calls[mark.actor.id];
  if (std::count_if(calls.begin(), calls.end(), [](const auto& entry) { return entry.second == 1; }) < 2)
    return std::nullopt;
  const Actor first = pass.front().actor, last = pass.back().actor;
  const auto is_seam = [&](const Mark& mark) { return is_by(mark, first) && mark.previous_id == last.id; };
  if (std::any_of(pass.begin() + 1, pass.end(), is_seam)) return std::nullopt;
  return StepRule{.source = rule.source, .anchors = {first}, .after = last.id};
}

// Several updates of one optimizer on a batch are several steps. With another's among them, they are one.
std::optional<StepRule> as_step_for_each_batch(Marks marks, const StepRule& rule) {
  constexpr int kBatchesSearched = 4;
  const auto is_fresh = [](const Mark& mark) { return mark.fresh_batch; };
  auto first = std::find_if(marks.begin(), marks.end(), is_fresh);
  for (int batch = 0; batch < kBatchesSearched && first != marks.end(); ++batch) {
    const auto next = std::find_if(first + 1, marks.end(), is_fresh);
    if (next == marks.end()) break;
    const Marks on_batch = marks.subspan(first - marks.begin(), next - first);
    const size_t by_anchor = count_by(on_batch, rule.anchors.front());
    if (by_anchor > 1 && by_anchor < on_batch.size() && next->actor == first->actor)
      return StepRule{.source = rule.source, .anchors = {first->actor}, .by_batch = true};
    first = next;
  }
  return std::nullopt;
}

}  // namespace

std::optional<StepRule> refine_rule(const MarkLog& log, MarkRange segment, const StepRule& rule) {
  if (rule.anchors.size() != 1 || rule.after || rule.by_batch || segment.first < log.oldest()) return std::nullopt;
  std::vector<Mark> marks;
  for (uint64_t number = segment.first; number < segment.end && marks.size() < kMarksToRefine; ++number) {
    if (log[number].source == rule.source) marks.push_back(log[number]);
  }
  if (marks.empty()) return std::nullopt;
  if (auto by_batch = as_step_for_each_batch(marks, rule)) return by_batch;
  return rule.source == StepSource::forward ? as_pass_over_layers(marks, rule) : std::nullopt;
}

}  // namespace torchpulse::loops
