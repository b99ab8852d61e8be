#include "analysis/selection.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "store/notes.h"

namespace torchpulse {
namespace {

bool lists(const std::vector<int64_t>& ids, NoteCount id) {
  return id && std::find(ids.begin(), ids.end(), *id) != ids.end();
}

// The other kinds describe the process, and hold for all of its segments.
bool is_of_its_time(const Note& note) {
  constexpr std::array kKinds = {
      ModelNote::kKind,       OptimizerNote::kKind, LoaderNote::kKind,    CompileNote::kKind,    OpsStartNote::kKind,
      OpsOperatorNote::kKind, OpsLayerNote::kKind,  OpsEndNote::kKind,    UpdateLookNote::kKind, ModelLookNote::kKind,
      BadOutputNote::kKind,   BadLossNote::kKind,   NanOriginNote::kKind, PaddingNote::kKind,    NewShapesNote::kKind};
  return std::find(kKinds.begin(), kKinds.end(), note.kind) != kKinds.end();
}

bool describes_a_model_of(const Segment& segment, const Note& note) {
  const auto model = note_as<ModelNote>(note);
  return model && lists(segment.modules, model->module());
}

template <typename Sample>
std::span<const Sample> samples_between(const std::vector<Sample>& samples, int64_t from_ns, int64_t to_ns) {
  const auto at = [&samples](int64_t time_ns) {
    return std::partition_point(samples.begin(), samples.end(), [=](auto& sample) { return sample.time_ns < time_ns; });
  };
  const auto first = at(from_ns);
  return {first, std::max(first, at(to_ns))};
}

}  // namespace

std::span<const Step> steps_between(const Rank& rank, int64_t first, int64_t end) {
  first = std::clamp(first, rank.first_step, rank.step_count());
  end = std::clamp(end, first, rank.step_count());
  return std::span(rank.steps).subspan(static_cast<size_t>(first - rank.first_step), static_cast<size_t>(end - first));
}

Selection::Selection(const Rank& rank, const std::vector<LoadedSegment>& segments, std::vector<size_t> chosen)
    : rank_(rank), segments_(segments), chosen_(std::move(chosen)) {
  int64_t count = 0;
  for (const size_t index : chosen_) {
    const LoadedSegment& loaded = segments[index];
    ranges_.push_back({loaded.segment.first_step, loaded.segment.first_step + loaded.step_count, count});
    count += loaded.step_count;
  }
}

// The last range that begins at or before the step, or null.
const Selection::Range* Selection::range_of(int64_t step) const {
  const auto after =
      std::partition_point(ranges_.begin(), ranges_.end(), [=](auto& range) { return range.first <= step; });
  return after == ranges_.begin() ? nullptr : &*std::prev(after);
}

int64_t Selection::renumbered(int64_t step) const {
  const Range* range = range_of(step);
  if (!range) return 0;
  // A number beyond the run's last step is that of a step which never ended.
  const bool is_beyond = range->end == rank_.step_count();
  return range->new_first + (is_beyond ? step : std::min(step, range->end - 1)) - range->first;
}

Rank Selection::with_steps() const {
  Rank view{.rank = rank_.rank,
            .world_size = rank_.world_size,
            .pid = rank_.pid,
            .host = rank_.host,
            .python_version = rank_.python_version,
            .torch_version = rank_.torch_version,
            .device = rank_.device,
            .source = segments_[chosen_.front()].segment.source,
            .dropped_events = rank_.dropped_events,
            .last_event_ns = rank_.last_event_ns,
            .peak_process_bytes = rank_.peak_process_bytes};
  for (size_t i = 0; i < chosen_.size(); ++i) {
    const Range& range = ranges_[i];
    const auto steps = steps_between(rank_, range.first, range.end);
    view.first_step += range.end - range.first - std::ssize(steps);
    view.steps.insert(view.steps.end(), steps.begin(), steps.end());
    view.segments.emplace_back(segments_[chosen_[i]].segment).first_step = range.new_first;
  }
  view.sites = merged_sites();
  for (const Stack& stack : rank_.stacks) {
    if (std::binary_search(chosen_.begin(), chosen_.end(), static_cast<size_t>(stack.segment)))
      view.stacks.emplace_back(stack).segment = 0;
  }
  view.named_phases = series_of(rank_.named_phases, false);
  for (const KernelWindow& window : rank_.windows) {
    const auto is_after = [&window](const LoadedSegment& loaded) { return loaded.segment.start_ns > window.start_ns; };
    const auto next = std::partition_point(segments_.begin(), segments_.end(), std::not_fn(is_after));
    const auto index = static_cast<size_t>(next - segments_.begin()) - 1;
    if (next == segments_.begin() || !std::binary_search(chosen_.begin(), chosen_.end(), index)) continue;
    view.windows.emplace_back(window).first_step = renumbered(window.first_step);
  }
  return view;
}

NamedSeries Selection::series_of(const NamedSeries& series, bool all_points) const {
  NamedSeries kept;
  for (const auto& [name, points] : series) {
    for (const Point& point : points) {
      const Range* range = range_of(point.step);
      const bool is_own = range && (point.step < range->end || range->end == rank_.step_count());
      if (all_points || is_own) kept[name].push_back({renumbered(point.step), point.value});
    }
  }
  return kept;
}

std::vector<Site> Selection::merged_sites() const {
  std::vector<Site> sites;
  std::map<std::tuple<std::string_view, int, std::string_view, Phase>, size_t> places;
  for (const Site& site : rank_.sites) {
    if (!std::binary_search(chosen_.begin(), chosen_.end(), static_cast<size_t>(site.segment))) continue;
    const auto [place, is_new] =
        places.try_emplace({site.location.file, site.location.line, site.call, site.phase}, sites.size());
    if (is_new) {
      sites.emplace_back(site).segment = 0;
      continue;
    }
    // Each is far below the limit of its type, and so is each sum once it is brought back to that size.
    constexpr int64_t kMost = int64_t{1} << 56;
    Site& sum = sites[place->second];
    for (const auto field : {&Site::calls, &Site::steps, &Site::time_ns, &Site::idle_ns, &Site::bytes})
      sum.*field = std::min(sum.*field + site.*field, kMost);
  }
  return sites;
}

std::vector<Note> Selection::own_notes(int64_t from_ns, int64_t to_ns) const {
  const Segment& segment = segments_[chosen_.front()].segment;
  std::vector<Note> notes;
  const Note* earlier_optimizer = nullptr;
  for (const Note& note : rank_.notes) {
    if (note.kind == PlanNote::kKind) continue;  // it may span several segments
    const bool in_time = note.time_ns >= from_ns && note.time_ns < to_ns;
    if (note.kind == OptimizerNote::kKind && note.time_ns < to_ns) earlier_optimizer = in_time ? nullptr : &note;
    if (auto loader = note_as<LoaderNote>(note)) {
      loader->training = lists(segment.loaders, loader->id);
      if (in_time || loader->training.is_true()) notes.push_back(stored_note(*loader));
    } else if (in_time || !is_of_its_time(note) || describes_a_model_of(segment, note)) {
      notes.push_back(note);
    }
  }
  // An optimizer is noted once, though it may serve several segments.
  if (earlier_optimizer && segment.source >= StepSource::optimizer) notes.push_back(*earlier_optimizer);
  for (Note& note : notes) note.step = renumbered(note.step);
  return notes;
}

Rank Selection::within_run() const {
  Rank view = with_steps();
  view.scalars = series_of(rank_.scalars, true);
  view.sensors = rank_.sensors;
  view.gpu_steps = rank_.gpu_steps;
  view.notes = rank_.notes;
  for (Note& note : view.notes) note.step = renumbered(note.step);
  view.memory = rank_.memory;
  for (MemorySample& sample : view.memory) sample.step = renumbered(sample.step);
  return view;
}

Rank Selection::alone() const {
  constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
  const size_t index = chosen_.front();
  const int64_t start_ns = segments_[index].segment.start_ns;
  const int64_t next_ns = index + 1 < segments_.size() ? segments_[index + 1].segment.start_ns : kEnd;
  Rank view = with_steps();
  view.scalars = series_of(rank_.scalars, false);
  // A model or loader is noted just before its first call, which may be the segment's start.
  const auto noted_from = [this](size_t segment) {
    const int64_t first = segments_[segment].segment.first_step;
    const auto before = steps_between(rank_, first - 1, first);
    return before.empty() ? 0 : before.back().end_ns();
  };
  view.notes = own_notes(noted_from(index), next_ns == kEnd ? kEnd : noted_from(index + 1));
  for (const MemorySample& sample : samples_between(rank_.memory, start_ns, next_ns))
    view.memory.emplace_back(sample).step = renumbered(sample.step);
  const auto gpu_steps = samples_between(rank_.gpu_steps, start_ns, next_ns);
  view.gpu_steps.assign(gpu_steps.begin(), gpu_steps.end());
  // A reading covers the time before it, so the first one after the segment is its too.
  const auto later = samples_between(rank_.sensors, start_ns, kEnd);
  for (const SensorSample& sample : later) {
    view.sensors.push_back(sample);
    if (sample.time_ns >= next_ns) break;
  }
  return view;
}

}  // namespace torchpulse
