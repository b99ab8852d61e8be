#include "record/process_log.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/process.h"
#include "base/secrets.h"
#include "base/units.h"
#include "knowledge/device_kind.h"
#include "record/note_secrets.h"
#include "store/documents.h"

namespace torchpulse {
namespace {

constexpr size_t kMaxDefinitions = 16384, kMaxNameBytes = 256, kMaxMissing = 20;

NoteCount at_most(NoteCount count, int64_t most) { return count <= most ? count : std::nullopt; }

// The text before the first zero byte, and that after it.
std::pair<std::string, std::string> halves_of(std::string_view text) {
  const size_t cut = std::min(text.find('\0'), text.size());
  return {std::string(text.substr(0, cut)), std::string(text.substr(std::min(cut + 1, text.size())))};
}

// A name that is made from a URL or a setting. Others stay whole, however random: they tell metrics and kernels apart.
bool may_hold_value(std::string_view name) { return name.find('=') != name.npos || name.find("://") != name.npos; }

template <typename T>
std::optional<T> try_document(std::string_view text) {
  try {
    return from_document<T>(text);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

ProcessLog::ProcessLog(RunWriter& writer, Locations& locations, int process, int pid, int64_t origin_ns,
                       EventFileWriter* kept)
    : writer_(writer),
      locations_(locations),
      kept_(kept),
      process_(process),
      origin_ns_(origin_ns),
      notes_(writer, process),
      steps_(writer, process, definitions_, [this](int64_t key, int64_t step) { notes_.set_step(key, step); }),
      windows_(writer, process, definitions_) {
  rank_.pid = pid;
  rank_.host = host_name();
}

void ProcessLog::feed(wire::Event event, std::string_view text, int64_t latest_ns) {
  if (event.time_ns < origin_ns_ || event.time_ns > latest_ns) {
    ++unreadable_;
    return;
  }
  const int64_t time_ns = event.time_ns - origin_ns_;
  std::optional<std::string> document;
  if (event.type == wire::Type::site) {
    document = site_document(wire::SiteDefinition::from(event), text);
  } else if (event.type == wire::Type::note) {
    document = note_document(text);
    if (!document) return;
  } else if (event.type == wire::Type::stall || (event.type == wire::Type::name && may_hold_value(text))) {
    document = text_without_secrets(text);
  }
  event.time_ns = time_ns;
  take(event, document ? *document : text);
}

std::string ProcessLog::site_document(const wire::SiteDefinition& definition, std::string_view text) {
  const auto [file, function] = halves_of(text);
  return to_document(locations_.complete({.file = file, .line = definition.line, .function = function}));
}

std::optional<std::string> ProcessLog::note_document(std::string_view text) {
  std::optional<Note> note = try_document<Note>(text);
  if (!note) {
    ++unreadable_;
    return std::nullopt;
  }
  if (note->location) note->location = locations_.complete(*note->location);
  return to_document(without_secrets(std::move(*note)));
}

void ProcessLog::take(const wire::Event& event, std::string_view text) {
  using wire::Type;
  if (kept_) kept_->add(process_, event, text);
  switch (event.type) {
    case Type::site:
    case Type::name:
    case Type::model:
      return define(event, text);
    case Type::note:
      if (auto note = try_document<Note>(text)) {
        if (definitions_.sites.contains(event.site)) note->location = definitions_.sites[event.site];
        take_note(std::move(*note), event.time_ns);
      }
      return;
    case Type::stall:
      return take_stall(wire::Stall::from(event), text, event.time_ns);
    case Type::table:
      return windows_.add_table(event, text);
    case Type::window_begin:
      windows_.begin();
      return steps_.feed(event);
    case Type::window_done:
      steps_.catch_up();
      return windows_.store(steps().state().window, wire::WindowDone::from(event));
    case Type::other_thread_call:
      ++calls_on_other_threads_;
      return;
    case Type::process_size:
      rank_.peak_process_bytes = std::max(rank_.peak_process_bytes, wire::ProcessSize::from(event).peak_bytes);
      return steps_.feed(event);
    case Type::enter:
      count_batches(event);
      notes_.end_stall(event.time_ns, false);
      return steps_.feed(event);
    case Type::leave:
      count_batches(event);
      [[fallthrough]];
    case Type::wait:
    case Type::step:
      rank_.last_event_ns = event.time_ns;
      notes_.end_stall(event.time_ns, event.type == Type::leave && wire::Leave::from(event).failed);
      return steps_.feed(event);
    case Type::loss:
    case Type::scalar:
    case Type::phase_enter:
    case Type::phase_leave:
    case Type::memory:
    case Type::memory_peak:
    case Type::sample:
    case Type::window_end:
    case Type::gpu_stall:
      return steps_.feed(event);
    case Type::none:
    case Type::end:
      return;
  }
}

void ProcessLog::define(const wire::Event& event, std::string_view text) {
  if (event.type == wire::Type::model) {
    // Numbers rise. The first models may serve the whole run, and the latest the present segment.
    auto& models = definitions_.models;
    if (models.size() >= kMaxDefinitions) {
      const auto first = std::next(models.begin(), kMaxDefinitions / 4);
      models.erase(first, std::next(first, kMaxDefinitions / 2));
    }
    const auto model = wire::ModelDefinition::from(event);
    const auto [type, caller] = halves_of(text.substr(0, 2 * kMaxNameBytes));
    models[model.module] = {type, caller, model.parameters};
  } else if (event.site > kMaxDefinitions) {
    return;
  } else if (event.type == wire::Type::name) {
    definitions_.names[event.site] = text.substr(0, kMaxNameBytes);
  } else if (auto location = try_document<Location>(text)) {
    definitions_.sites[event.site] = std::move(*location);
  }
}

void ProcessLog::count_batches(const wire::Event& event) {
  if (event.call != wire::Call::iter && event.call != wire::Call::next) return;
  if (event.type == wire::Type::enter) {
    fetching_from_ = wire::Fetch::from(event).loader;
    fetching_since_ns_ = event.time_ns;
    awaits_first_batch_ = event.call == wire::Call::iter || notes_.has_given_no_batch(fetching_from_);
    return;
  }
  const int64_t duration_ns = event.time_ns - fetching_since_ns_;
  awaits_first_batch_ = false;
  if (event.call == wire::Call::iter) {
    notes_.begin_pass(fetching_from_, duration_ns);
  } else if (wire::Leave::from(event).failed) {
    notes_.end_pass(fetching_from_, duration_ns);
  } else {
    notes_.count_batch(fetching_from_, duration_ns);
  }
}

void ProcessLog::take_note(Note note, int64_t time_ns) {
  note.time_ns = time_ns;
  if (const auto process = note_as<ProcessNote>(note)) return take_process_note(*process);
  if (note.kind == OtherThreadsNote::kKind) {
    if (missing_.size() < kMaxMissing)
      missing_.emplace_back("Several threads train at once, and only one is recorded.");
    return;
  }
  if (const auto failure = note_as<HookFailedNote>(note); failure && missing_.size() < kMaxMissing) {
    missing_.push_back(fmt::format("The hook for {} is off ({}), so its readings are absent.",
                                   failure->hook.value_or("something"), failure->error.value_or("no reason given")));
  }
  if (const auto key = notes_.add(std::move(note))) steps_.feed(StepReading::note_event(*key, time_ns));
}

void ProcessLog::take_process_note(const ProcessNote& note) {
  constexpr int64_t kMaxRanks = 10'000'000;
  rank_.rank = static_cast<int>(at_most(note.rank, kMaxRanks).value_or(0));
  rank_.world_size = std::max(1, static_cast<int>(at_most(note.world_size, kMaxRanks).value_or(1)));
  rank_.python_version = note.python.value_or("");
  rank_.torch_version = note.torch.value_or("");
  built_for_ = note.built_for.value_or("");
  gpu_uuid_ = note.uuid.value_or("");
  Device& device = rank_.device;
  device.type = note.device.value_or("");
  if (note.name && !note.name->empty()) device.name = *note.name;
  device.capability = note.capability.value_or("");
  if (const auto cores = at_most(note.cores, kMaxRanks)) device.cores = cores;
  if (note.memory_limit_bytes) device.memory_limit_bytes = note.memory_limit_bytes;
}

void ProcessLog::take_stall(const wire::Stall& stall, std::string_view stack, int64_t time_ns) {
  StallNote note{.seconds = static_cast<double>(stall.duration_ns) / 1e9, .stack = std::string(stack)};
  note.begins_pass = awaits_first_batch_;
  if (definitions_.sites.contains(stall.site)) note.location = definitions_.sites[stall.site];
  take_note(stored_note(std::move(note)), time_ns);
}

std::vector<std::string> ProcessLog::missing() const {
  std::vector<std::string> sentences = missing_;
  if (calls_on_other_threads_ > 0) {
    sentences.push_back(
        fmt::format("Model calls on other threads ({}) are in no step: only one thread at a time is recorded.",
                    format_count(calls_on_other_threads_)));
  }
  if (!rank_.device.type.empty() && device_kind(rank_.device.type) == DeviceKind::unknown) {
    sentences.push_back(
        fmt::format("torchpulse cannot read the device {}, so its time, its memory and the losses on it are absent.",
                    rank_.device.type));
  }
  if (steps_.has_too_many_segments()) {
    sentences.push_back(fmt::format("The run has more than {} segments, and the later ones are shown as one.",
                                    format_count(loops::Segmenter::kMaxSegments)));
  }
  return sentences;
}

void ProcessLog::write(bool with_sites) {
  steps_.write(with_sites);
  notes_.write([this](int64_t loader) { return steps().trains(loader); });
  rank_.source = steps().best_source();
  writer_.put_rank(process_, rank_);
}

void ProcessLog::finish() {
  steps_.finish();
  write(true);
  writer_.end_process(process_);
}

}  // namespace torchpulse
