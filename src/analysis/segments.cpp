#include "analysis/segments.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analysis/selection.h"
#include "base/error.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

Segment only_segment(const Rank& rank) {
  Segment segment{.source = rank.source};
  std::optional<ModelNote> largest;
  for (const ModelNote& model : notes_of<ModelNote>(rank)) {
    const auto claim = [](const ModelNote& note) { return std::pair(note.training.is_true(), note.parameters); };
    if (!largest || claim(model) > claim(*largest)) largest = model;
  }
  if (largest) segment.model = largest->class_name.value_or("");
  return segment;
}

// Steps that the script marks itself train if they compute gradients or have a loss.
bool trains(StepSource source, std::span<const Step> steps) {
  const auto learns = [](const Step& step) {
    return step.has_loss || step.phase_ns[Phase::backward] > 0 || step.phase_ns[Phase::optimizer] > 0;
  };
  if (source == StepSource::explicit_call) return std::any_of(steps.begin(), steps.end(), learns);
  return source != StepSource::forward;
}

Rank view_of_source(const Rank& rank, const std::vector<LoadedSegment>& segments, StepSource source) {
  std::vector<size_t> chosen;
  for (size_t i = 0; i < segments.size(); ++i) {
    if (segments[i].segment.source == source) chosen.push_back(i);
  }
  return chosen.empty() ? rank : Selection(rank, segments, chosen).within_run();
}

template <typename View>
Run view_of_each_rank(const Run& run, View view) {
  Run result{run.folder, run.info};
  for (const Rank& rank : run.ranks) result.ranks.push_back(rank.segments.size() > 1 ? view(rank) : rank);
  return result;
}

}  // namespace

std::vector<LoadedSegment> segments_of(const Rank& rank) {
  std::vector<LoadedSegment> loaded;
  for (const Segment& segment : rank.segments) loaded.push_back({segment});
  if (loaded.empty() && rank.step_count() > 0) loaded.push_back({only_segment(rank)});
  for (size_t i = 0; i < loaded.size(); ++i) {
    Segment& segment = loaded[i].segment;
    if (segment.number == 0) segment.number = static_cast<int64_t>(i) + 1;
    const int64_t end = i + 1 < loaded.size() ? loaded[i + 1].segment.first_step : rank.step_count();
    const auto steps = steps_between(rank, segment.first_step, end);
    loaded[i].step_count = end - segment.first_step;
    loaded[i].has_steps = !steps.empty();
    loaded[i].time_ns = steps.empty() ? 0 : steps.back().end_ns() - steps.front().start_ns;
    loaded[i].first_step_ns = steps.empty() ? 0 : steps.front().duration_ns();
    loaded[i].trains = trains(segment.source, steps);
  }
  return loaded;
}

size_t main_segment(const std::vector<LoadedSegment>& segments) {
  constexpr double kMoreSteps = 100, kMoreTime = 20;
  struct Total {
    double steps = 0, time_ns = 0;
  };
  std::array<Total, kStepSourceNames.size()> totals{};
  StepSource main = StepSource::none;
  for (const LoadedSegment& loaded : segments) {
    if (!loaded.has_steps) continue;
    Total& total = totals[static_cast<size_t>(loaded.segment.source)];
    total.steps += static_cast<double>(loaded.step_count);
    // A first step may be long for loading code alone.
    total.time_ns += static_cast<double>(loaded.time_ns - (loaded.step_count > 1 ? loaded.first_step_ns : 0));
    main = std::max(main, loaded.segment.source);
  }
  for (const StepSource weaker : {StepSource::optimizer, StepSource::backward, StepSource::forward}) {
    const Total &its = totals[static_cast<size_t>(weaker)], &mains = totals[static_cast<size_t>(main)];
    if (weaker < main && its.steps >= kMoreSteps * mains.steps && its.time_ns >= kMoreTime * mains.time_ns)
      main = weaker;
  }
  const auto is_candidate = [main](const LoadedSegment& loaded) {
    return loaded.has_steps && loaded.segment.source == main;
  };
  size_t longest = 0;
  for (size_t i = 0; i < segments.size(); ++i) {
    if (!is_candidate(segments[i])) continue;
    // Of segments with equally many steps, as a sweep's have, the last is shown, and not the one that noise favours.
    const bool is_rerun = segments[i].step_count == segments[longest].step_count;
    if (!is_candidate(segments[longest]) || is_rerun || segments[i].time_ns >= segments[longest].time_ns) longest = i;
  }
  return longest;
}

Rank segment_view(const Rank& rank, const std::vector<LoadedSegment>& segments, size_t index) {
  return Selection(rank, segments, {index}).alone();
}

Run source_view(const Run& run, StepSource source) {
  return view_of_each_rank(run, [source](const Rank& rank) { return view_of_source(rank, segments_of(rank), source); });
}

Run counted_view(const Run& run) {
  return view_of_each_rank(run, [](const Rank& rank) {
    const std::vector<LoadedSegment> segments = segments_of(rank);
    return view_of_source(rank, segments, segments[main_segment(segments)].segment.source);
  });
}

Rank latest_view(Rank rank) {
  if (rank.segments.size() < 2) return rank;
  return segment_view(rank, segments_of(rank), rank.segments.size() - 1);
}

int64_t steps_of_source(const Rank& rank, StepSource source) {
  int64_t count = 0;
  for (const LoadedSegment& loaded : segments_of(rank)) {
    if (loaded.segment.source == source) count += loaded.step_count;
  }
  return count;
}

Run main_view(const Run& run) {
  return view_of_each_rank(run, [](const Rank& rank) {
    const std::vector<LoadedSegment> segments = segments_of(rank);
    return segment_view(rank, segments, main_segment(segments));
  });
}

Run numbered_view(const Run& run, int64_t number) {
  const auto count = std::ssize(segments_of(run.main()));
  if (count == 0) throw Error("the run has no steps, and so no segments; leave --segment out");
  if (number < 1 || number > count)
    throw Error(fmt::format("the run has no segment {}; give --segment a number from 1 to {}", number, count));
  Run result{run.folder, run.info};
  for (const Rank& rank : run.ranks) {
    const std::vector<LoadedSegment> segments = segments_of(rank);
    if (number > std::ssize(segments)) continue;
    result.ranks.push_back(segments.size() > 1 ? segment_view(rank, segments, static_cast<size_t>(number - 1)) : rank);
  }
  if (count > 1) result.info.missing.push_back(fmt::format("This is only segment {} of the run's {}.", number, count));
  return result;
}

bool has_several_segments(const Run& run) {
  return std::any_of(run.ranks.begin(), run.ranks.end(), [](const Rank& rank) { return rank.segments.size() > 1; });
}

std::string step_words(const Segment& segment) {
  const std::string& model = segment.model;
  const int64_t others = segment.calls_layers ? 0 : segment.model_count - 1;
  const std::string models = others > 0 ? fmt::format("{} and {} more", model, others) : model;
  switch (segment.source) {
    case StepSource::read:
      return "the time from one read of a value to the next";
    case StepSource::forward:
      if (model.empty()) return "one call of a model";
      if (segment.calls_layers) return "one pass through the layers of " + model;
      return (others > 0 ? "one round of calls of " : "one call of ") + models;
    case StepSource::backward:
      return model.empty() ? "one backward pass" : "one backward pass through " + models;
    case StepSource::optimizer:
      return model.empty() ? "one optimizer step" : "one optimizer step of " + models;
    case StepSource::explicit_call:
      return "the time from one torchpulse.step() to the next";
    case StepSource::none:
      break;
  }
  return "";
}

}  // namespace torchpulse
